"""A server that takes the place of TensorFlow Serving.

The `supervisor` keeps `worker` processes alive. In each, `rest` and `rpc` take requests on one event loop, the
`repository` finds the version asked for, and its `servable` runs the call.
"""
