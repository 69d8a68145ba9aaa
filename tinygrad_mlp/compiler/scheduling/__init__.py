"""From the IR to a schedule: kernels, their order, their threads and their memory."""
