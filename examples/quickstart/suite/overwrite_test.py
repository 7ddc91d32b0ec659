"""A write into the middle of a buffer leaves the rest alone."""

import buffers

buffer = buffers.on_target_backend(12)
buffer.write(0, b"aaaabbbbcccc")
buffer.write(4, b"BBBB")
assert buffer.read() == b"aaaaBBBBcccc"
