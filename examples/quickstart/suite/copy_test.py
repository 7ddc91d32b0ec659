"""What is copied to the backend's memory comes back unchanged."""

import random

import buffers

data = random.Random(1).randbytes(1 << 20)
buffer = buffers.on_target_backend(len(data))
buffer.write(0, data)
assert buffer.read() == data
