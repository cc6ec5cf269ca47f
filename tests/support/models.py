"""Small ONNX models and seeded arrays."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

DEFAULT_OPSET = 21
DYNAMIC_SIZE = 5


def random_array(shape, dtype="float32", seed=0):
    """Normal floats, integers from 0 to 9, or fair booleans."""
    generator = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iub":
        return generator.integers(0, 2 if np.dtype(dtype).kind == "b" else 10, shape).astype(dtype)
    return generator.standard_normal(shape).astype(dtype)


def random_inputs(model, **sizes):
    """An array for each input of `model`, with its named dimensions at `sizes`."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = {}
    for seed, value in enumerate(model.graph.input):
        if value.name not in weights:
            tensor = value.type.tensor_type
            shape = [
                dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param, DYNAMIC_SIZE)
                for dim in tensor.shape.dim
            ]
            inputs[value.name] = random_array(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type), seed)
    return inputs


def model_from_text(text, /, opset=DEFAULT_OPSET, **initializers):
    """A model in ONNX's text syntax, such as `(float[n,3] x) => (y) { y = Add(x, w) }`, with its weights as keywords.

    Outputs need no types. Local functions may follow the graph, in the domain `local`.
    """
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> test {text}')
    model.graph.initializer.extend(_tensors(initializers))
    return _finish(model, [domain for domain in ("com.microsoft", "local") if f"{domain}." in text])


def one_node_model(op, inputs, initializers=None, outputs=1, *, opset=DEFAULT_OPSET, domain="", **attributes):
    """A model of one node, which takes `inputs` and then `initializers`.

    Each is a list, or a dict by name. An input is an array to take the type and shape from, or a float32 shape whose
    sizes may be names. `None` leaves an optional operand out. Outputs are `y`, `y1`, `y2` and so on.
    """
    inputs, initializers = _named(inputs, "x"), _named(initializers or {}, "w")
    operands = ["" if value is None else name for name, value in (inputs | initializers).items()]
    results = [f"y{index or ''}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, operands, results, name=op.lower(), domain=domain, **attributes)],
        "test",
        [_declare(name, value) for name, value in inputs.items() if value is not None],
        [helper.make_empty_tensor_value_info(name) for name in results],
        _tensors(initializers),
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return _finish(model, [domain] if domain else [])


def _named(values, prefix):
    return values if isinstance(values, dict) else {f"{prefix}{index or ''}": v for index, v in enumerate(values)}


def _declare(name, value):
    if isinstance(value, np.ndarray | np.generic):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, value)


def _tensors(arrays):
    return [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items() if array is not None]


def _finish(model, domains):
    """Import `domains`, and type the outputs as exporters do."""
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in domains)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type for value in (*inferred.output, *inferred.value_info, *inferred.input)}
    for output in model.graph.output:
        if not output.HasField("type") and types[output.name].WhichOneof("value"):
            output.type.CopyFrom(types[output.name])
    return model
