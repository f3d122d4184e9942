// Compiles only if our declarations agree with jaxlib's header.
#include "runtime/xla.hpp"
#include "xla/ffi/api/c_api.h"

using namespace xla_ffi;

#define SAME(Ours, ours, Theirs, theirs)                                        \
    static_assert(offsetof(Ours, ours) == offsetof(XLA_FFI_##Theirs, theirs) && \
                  sizeof(Ours::ours) == sizeof(XLA_FFI_##Theirs::theirs))

static_assert(MAJOR_VERSION == XLA_FFI_API_MAJOR && MINOR_VERSION <= XLA_FFI_API_MINOR);
static_assert(METADATA_QUERY == XLA_FFI_Extension_Metadata);
static_assert(TEXT == XLA_FFI_AttrType_STRING && sizeof(int) == sizeof(XLA_FFI_AttrType));
static_assert(INVALID_ARGUMENT == XLA_FFI_Error_Code_INVALID_ARGUMENT);
static_assert(sizeof(Version) == sizeof(XLA_FFI_Api_Version));
static_assert(sizeof(Failure) == sizeof(XLA_FFI_Error_Create_Args));

SAME(Extension, kind, Extension_Base, type);
SAME(Header, size, CallFrame, struct_size);
SAME(Header, extension, CallFrame, extension_start);
SAME(Version, major, Api_Version, major_version);
SAME(Version, minor, Api_Version, minor_version);
SAME(Metadata, version, Metadata, api_version);
SAME(Metadata, traits, Metadata, traits);
SAME(MetadataQuery, answer, Metadata_Extension, metadata);
SAME(Failure, message, Error_Create_Args, message);
SAME(Failure, kind, Error_Create_Args, errc);
SAME(Api, make_error, Api, XLA_FFI_Error_Create);
SAME(Buffer, data, Buffer, data);
SAME(Buffer, rank, Buffer, rank);
SAME(Buffer, shape, Buffer, dims);
SAME(Buffers, count, Args, size);
SAME(Buffers, items, Args, args);
SAME(Buffers, count, Rets, size);
SAME(Buffers, items, Rets, rets);
SAME(Text, data, ByteSpan, ptr);
SAME(Text, size, ByteSpan, len);
SAME(Attributes, count, Attrs, size);
SAME(Attributes, kinds, Attrs, types);
SAME(Attributes, values, Attrs, attrs);
SAME(Frame, api, CallFrame, api);
SAME(Frame, operands, CallFrame, args);
SAME(Frame, results, CallFrame, rets);
SAME(Frame, attributes, CallFrame, attrs);
