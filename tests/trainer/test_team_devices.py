"""What can be known of a step on a GPU without having one: TensorFlow's list of its kernels."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

from tests.trainer.worlds import settings_of
from trainer.learn import Course
from trainer.lesson import from_rows
from trainer.model import Model


def has_gpu_kernel(operation):
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(
            operation.node_def.attr[it.name].type in it.allowed_values.list.type for it in kernel.constraint
        )
        for kernel in get_registered_kernels_for_op(operation.type).kernel
    )


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels")
def test_every_operation_on_a_variable_has_a_gpu_kernel():
    """Any other operation can fall back to the host, but these must run where their variable lies."""
    rows = [{"city": f"c{number % 3}", "age": number} for number in range(60)]
    course = Course(
        Model(), from_rows(rows, np.arange(60) % 2), settings_of(model={"factorisation_machine": True})
    )
    course.study()
    operations = course.network._compiled.graph.get_operations()
    on_variables = [it for it in operations if any(tensor.dtype == tf.resource for tensor in it.inputs)]
    assert len(on_variables) > 10
    assert [it.name for it in on_variables if not has_gpu_kernel(it)] == []
