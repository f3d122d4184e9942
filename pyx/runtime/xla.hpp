// The little of XLA's foreign function interface that the handler uses, so that building needs no JAX.
// A record that XLA owns is declared only as far as it is used. A test compares each field with jaxlib's header.
#pragma once
#include <cstddef>
#include <cstdint>

namespace xla_ffi {

constexpr int MAJOR_VERSION = 0, MINOR_VERSION = 3;
constexpr int METADATA_QUERY = 1;    // a kind of extension
constexpr int TEXT = 4;              // a kind of attribute
constexpr int INVALID_ARGUMENT = 3;  // a kind of error

struct Extension {
    std::size_t size;
    int kind;
    Extension* next;
};

struct Header {
    std::size_t size;
    Extension* extension;
};

struct Version {
    Header header;
    int major, minor;
};

struct Metadata {
    std::size_t size;
    Version version;
    std::uint32_t traits;
};

struct MetadataQuery {
    Extension extension;
    Metadata* answer;
};

struct Failure {
    Header header;
    const char* message;
    int kind;
};

struct Api {
    Header header;
    Version version;
    const void* internal;
    void* (*make_error)(Failure*);
};

struct Buffer {
    Header header;
    int dtype;
    void* data;
    std::int64_t rank;
    std::int64_t* shape;
};

struct Buffers {
    Header header;
    std::int64_t count;
    int* kinds;
    Buffer** items;
};

struct Text {
    const char* data;
    std::size_t size;
};

struct Attributes {
    Header header;
    std::int64_t count;
    int* kinds;
    Text** names;
    void** values;
};

struct Frame {
    Header header;
    const Api* api;
    void* context;
    int stage;
    Buffers operands, results;
    Attributes attributes;
};

// When a handler is registered, XLA calls it once to ask for its version. Returns whether this was that call.
inline bool answer_query(const Frame* frame) {
    Extension* const extension = frame->header.extension;
    if (!extension || extension->kind != METADATA_QUERY) return false;
    Metadata* const answer = reinterpret_cast<MetadataQuery*>(extension)->answer;
    answer->version = {{sizeof(Version), nullptr}, MAJOR_VERSION, MINOR_VERSION};
    answer->traits = 0;
    return true;
}

// What a handler returns when it fails. XLA copies the message.
inline void* error(const Frame* frame, const char* message) {
    Failure failure{{sizeof(Failure), nullptr}, message, INVALID_ARGUMENT};
    return frame->api->make_error(&failure);
}

}  // namespace xla_ffi
