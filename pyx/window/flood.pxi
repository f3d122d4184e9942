# Breadth-first search over a grid that has been flattened, with a margin of closed cells round it.
from libc.string cimport memchr


cpdef enum class Cell:
    closed, open, reached


cdef int find_reached(unsigned char* cells, i64 size, vector[i64]& front) except -1 nogil:
    cdef unsigned char* cell = <unsigned char*> memchr(cells, <int> Cell.reached, size)
    while cell:
        cell[0] = <unsigned char> Cell.closed
        front.push_back(cell - cells)
        cell = <unsigned char*> memchr(cell, <int> Cell.reached, size - (cell - cells))
    return 0


def flood(bytearray grid, vector[i64] moves, i64 steps):
    """Close the reached cells, and every open one that at most `steps` of the moves lead to from those."""
    cdef unsigned char* cells = grid
    cdef i64 size = len(grid), cell, move
    cdef vector[i64] front, following
    with nogil:
        find_reached(cells, size, front)
        while steps > 0 and not front.empty():
            for cell in front:
                for move in moves:
                    if cells[cell + move] == <unsigned char> Cell.open:
                        cells[cell + move] = <unsigned char> Cell.closed
                        following.push_back(cell + move)
            front.swap(following)
            following.clear()
            steps -= 1
