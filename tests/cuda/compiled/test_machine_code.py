"""The machine code of kernels, for sm_90."""

import machine_code


def _examined(body):
    return machine_code.examine(f'extern "C" __global__ void kernel(int* x, int n) {{\n{body}\n}}')


def test_what_is_read_from_machine_code():
    loop = "#pragma unroll 1\nfor (int i = 0; i < n; ++i) {{ {} }}"
    plain, short = _examined("x[0] = n;"), _examined(loop.format("x[0] *= x[i];"))
    assert plain[1:] == (0, plain.instructions, 0, 0) and 0 < plain.registers <= 16
    assert 4 <= short.inner_loop <= 12 and not short.detours
    assert _examined(loop.format("x[0] /= x[i];")).detours == 1
    assert _examined("int own[50];" + "\n" + loop.format("own[x[i]] = i;") + "x[0] = own[x[1]];").stack == 200
