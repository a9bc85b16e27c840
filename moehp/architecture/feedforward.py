"""Dense and mixture-of-experts feed-forward blocks."""

from moehp.architecture.blocks import Block, Component, Matrix
from moehp.errors import MoehpError
from moehp.schema import Size, SizeOrZero


def _network(
    component: Component, width: int, size: int, gated: bool, copies: int = 1, active: int = 1
) -> list[Matrix]:
    ups = 2 if gated else 1
    return [
        Matrix(component, "up", width, size, ups * copies, ups * active),
        Matrix(component, "down", size, width, copies, active, writes_residual=True),
    ]


class Dense(Block, frozen=True, tag="dense"):
    size: Size
    gated: bool = True
    bias: bool = False

    def matrices(self, hidden_size: int) -> list[Matrix]:
        return _network("dense_ffn", hidden_size, self.size, self.gated)

    def elementwise_params(self, hidden_size: int) -> int:
        return sum(m.copies * m.fan_out for m in self.matrices(hidden_size)) if self.bias else 0


class Experts(Block, frozen=True, tag="moe"):
    experts: Size
    active_experts: Size
    expert_size: Size
    shared_experts: SizeOrZero | None = None
    shared_expert_size: Size | None = None
    shared_gate: bool = False
    latent_size: Size | None = None
    gated: bool = True
    shared_bias: bool = False

    def __post_init__(self) -> None:
        if self.active_experts > self.experts:
            raise MoehpError(
                f"active_experts: {self.active_experts} is more than the {self.experts} experts. "
                "Lower it, or raise experts."
            )

    @property
    def shared_count(self) -> int:
        """A shared width with no count means one shared expert."""
        if self.shared_experts is None:
            return 1 if self.shared_expert_size else 0
        return self.shared_experts

    @property
    def shared_size(self) -> int:
        """Of all the shared experts together."""
        return self.shared_count * (self.shared_expert_size or self.expert_size)

    def matrices(self, hidden_size: int) -> list[Matrix]:
        width = self.latent_size or hidden_size
        found = [Matrix("router", "router", hidden_size, self.experts)]
        found += _network(
            "routed_experts", width, self.expert_size, self.gated, self.experts, self.active_experts
        )
        if self.latent_size:
            found += [
                Matrix("routed_experts", "to latent", hidden_size, width),
                Matrix("routed_experts", "from latent", width, hidden_size),
            ]
        if shared := self.shared_count:
            size = self.shared_expert_size or self.expert_size
            found += _network("shared_experts", hidden_size, size, self.gated, shared, shared)
            if self.shared_gate:
                found.append(Matrix("router", "shared gate", hidden_size, 1))
        return found

    def elementwise_params(self, hidden_size: int) -> int:
        # The shared experts are built as one wide network.
        size = self.shared_size
        return (
            Dense(size, self.gated, self.shared_bias).elementwise_params(hidden_size) if size else 0
        )
