cdef extern from "runtime/float_mode.hpp" namespace "float_mode" nogil:
    ctypedef unsigned long long Mode

    Mode enter() noexcept
    void leave(Mode own) noexcept
    void note_overflow() noexcept
    bint take_overflow() noexcept
