# What autograd keeps of an operation, and the shorter way to its gradients.

cdef object is_vectorized = torch._C._functorch.is_legacy_batchedtensor


cpdef list save(context, forward, operands, outputs, wanted):
    """The tensors that the wanted gradients read, so that the rest can be freed or changed in place. None wants all."""
    cdef list tensors = list(operands)
    cdef dict others = {}
    spared = () if wanted is None else forward.unread(tuple(wanted))
    for place, x in enumerate(operands):
        if cnp.PyArray_CheckExact(x) or place in spared:
            others[place] = x if cnp.PyArray_CheckExact(x) else spec_of(x)
            tensors[place] = None
    context.recording, context.others, context.count = forward, others, len(tensors)
    context.materialize_grads = False
    return tensors + kept_outputs(forward, outputs)


cpdef list kept_outputs(forward, outputs):
    return [y if forward.reads_result or not y.is_floating_point() else None for y in outputs]


cpdef tuple saved(context):
    """The operands, with a `Spec` for any that was spared, and the outputs."""
    cdef list found = list(context.saved_tensors)
    cdef Py_ssize_t count = context.count
    for place, other in (<dict> context.others).items():
        found[place] = other
    return found[:count], found[count:]


def gradients(context, wanted, cotangents, pull):
    """One for each operand, or None.

    `pull(operation, operands, outputs, places, cotangents)` gives the wanted ones, if they cannot be found on arrays.
    """
    cdef list found = [None] * len(wanted), places = [place for place in range(len(wanted)) if wanted[place]]
    if places and given(cotangents):
        operands, outputs = saved(context)
        forward = context.recording
        pulled = pull_on_arrays(forward, operands, outputs, places, cotangents)
        for place, gradient in zip(places, pulled or pull(forward.operation, operands, outputs, places, cotangents)):
            found[place] = gradient
    return found


cpdef list given(cotangents):
    return [cotangent for cotangent in cotangents if cotangent is not None]


cdef saved_array(value):
    if type(value) is Spec:
        return stand_in(value)
    return None if value is None else to_numpy(value)


cdef list pull_on_arrays(forward, operands, outputs, places, cotangents):
    """The gradients, if nothing will differentiate or trace them. Otherwise None."""
    cotangent, operation = given(cotangents)[0], forward.operation
    if type(operation) is Fold:  # whose functions take tensors
        return None
    if is_grad_enabled() or is_vectorized(cotangent) or not are_plain_on_cpu([cotangent, *operands]):
        return None
    seed = to_numpy(cotangent)
    arrays, found = [saved_array(x) for x in operands], [saved_array(y) for y in outputs]
    with for_pytorch():
        pulled = forward.rule(operation, arrays, found or None).pullback(places, seed)
        return [cotangent if gradient is seed else as_result(gradient) for gradient in pulled]
