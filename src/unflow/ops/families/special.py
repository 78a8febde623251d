"""Special functions."""

from unflow.ir.nodes import Value
from unflow.ir.primitives.elementwise import broadcast_shapes
from unflow.kernels import bessel, elementwise, special
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

FUNCTIONS = {
    "Dawsn": special.dawson,
    "Digamma": special.digamma,
    "Erfinv": special.inverse_erf,
    "Expint": special.exponential_integral,
    "FresnelCos": special.fresnel_cosine,
    "FresnelSin": special.fresnel_sine,
    "Igamma": special.lower_gamma,
    "IgammaGradA": special.lower_gamma_by_shape,
    "Igammac": special.upper_gamma,
    "Lgamma": special.log_gamma,
    "Ndtri": special.normal_quantile,
    "NextAfter": elementwise.next_after,
    "Polygamma": special.polygamma,
    "Spence": special.spence,
    "Zeta": special.zeta,
}
BESSEL = "I0 I0e I1 I1e J0 J1 K0 K0e K1 K1e Y0 Y1"


@lowers(*FUNCTIONS)
def special_function(b: Lowering, *operands: Value, op: str) -> tuple[Value, ...]:
    shape = broadcast_shapes(*(x.shape for x in operands))
    return b.kernel(FUNCTIONS[op], *(b.broadcast_to(x, shape) for x in operands), results=[(operands[0].dtype, shape)])


@lowers("Betainc")
def incomplete_beta(b: Lowering, *operands: Value) -> tuple[Value, ...]:
    """Only scalars broadcast."""
    shape = max((x.shape for x in operands), key=len)
    spread = (b.with_shape(x, shape) if x.rank else b.broadcast_to(x, shape) for x in operands)
    return b.kernel(special.incomplete_beta, *spread, results=[(operands[0].dtype, shape)])


@lowers(*(f"Bessel{name}" for name in BESSEL.split()))
def bessel_function(b: Lowering, x: Value, *, op: str) -> tuple[Value, ...]:
    name = op.removeprefix("Bessel")
    return b.kernel(bessel.bessel, x, results=[x.type], kind=name[0], order=int(name[1]), scaled=name.endswith("e"))
