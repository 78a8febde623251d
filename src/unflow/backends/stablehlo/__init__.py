"""StableHLO: the `xla` backend and the exported modules. The trace that both use is `unflow.runtime.xla.tracing`."""

from unflow.core.extras import require

require("jax", "xla")
