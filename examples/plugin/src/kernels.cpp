// The kernels, and their bindings. They read any strides, and run without the GIL.
//
// Everything here is float64, which holds every value of every other float type: pybind11 widens the operands, and
// the results are already rounded to the caller's format, so narrowing them changes nothing.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "exact_sum.hpp"

namespace py = pybind11;

namespace precise {
namespace {

using Floats = py::array_t<double>;
using DenseFloats = py::array_t<double, py::array::c_style | py::array::forcecast>;
using Integers = py::array_t<int64_t>;
using Size = py::ssize_t;

// A new matrix of `element(sum, row, column)`, which may not touch a Python object.
template <class Element>
Floats tabulate(Size rows, Size columns, Element element) {
    Floats result({rows, columns});
    auto out = result.mutable_unchecked<2>();
    {
        py::gil_scoped_release released;
        ExactSum sum;
        for (Size row = 0; row < rows; ++row)
            for (Size column = 0; column < columns; ++column) out(row, column) = element(sum, row, column);
    }
    return result;
}

Floats sum_rows(const Floats& terms, bool mean, Format format) {
    const auto x = terms.unchecked<2>();
    return tabulate(x.shape(0), 1, [=](ExactSum& sum, Size row, Size) {
        for (Size term = 0; term < x.shape(1); ++term) sum.add(x(row, term));
        return sum.take(mean ? x.shape(1) : 1, format);
    });
}

Floats sum_groups(const Floats& terms, const Integers& edges, bool mean, Format format) {
    const auto x = terms.unchecked<2>();
    const auto edge = edges.unchecked<1>();
    for (Size group = 0; group < edge.shape(0); ++group)
        if (edge(group) < (group ? edge(group - 1) : 0) || edge(group) > x.shape(0))
            throw py::value_error("edges must ascend within the rows of terms");
    return tabulate(edge.shape(0) - 1, x.shape(1), [=](ExactSum& sum, Size group, Size column) {
        for (Size term = edge(group); term < edge(group + 1); ++term) sum.add(x(term, column));
        return sum.take(mean ? edge(group + 1) - edge(group) : 1, format);
    });
}

Floats matmul(const DenseFloats& inputs, const DenseFloats& weights, const Floats& biases, Format format) {
    const auto x = inputs.unchecked<2>(), w = weights.unchecked<2>();
    const auto bias = biases.unchecked<1>();
    if (w.shape(1) != x.shape(1) || w.shape(0) != bias.shape(0))
        throw py::value_error("the shapes must be (m, k), (n, k) and (n,)");
    return tabulate(x.shape(0), w.shape(0), [=](ExactSum& sum, Size row, Size output) {
        sum.add(bias(output));
        for (Size term = 0; term < x.shape(1); ++term) sum.add_product(x(row, term), w(output, term));
        return sum.take(1, format);
    });
}

}  // namespace
}  // namespace precise

PYBIND11_MODULE(_kernels, module) {
    py::class_<precise::Format>(module, "Format").def(py::init<int, int>(), py::arg("bits"), py::arg("least_exponent"));
    module.def("sum_rows", precise::sum_rows, "A column with the sum or the mean of each row.");
    module.def("sum_groups", precise::sum_groups, "The sum or the mean of the rows from each edge to the next.");
    module.def("matmul", precise::matmul, "inputs @ weights.T + biases");
}
