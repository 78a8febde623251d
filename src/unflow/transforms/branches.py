"""Switch and Merge nodes, turned into If and Case nodes.

A v1 node runs only if none of its inputs is dead. So each node gets a path: the choices of branch under which it runs.
Connected nodes whose paths start with the same predicate then form one If, and so on inside its branches.
"""

from collections import defaultdict, deque
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from unflow.core import dtypes, limits
from unflow.core.errors import InvalidArgumentError, LimitError, UnsupportedError
from unflow.formats import tensors
from unflow.graph import Function, Node, Tensor
from unflow.transforms.wiring import Groups, Scope, constant, forward, is_reference, rewired

SWITCHES = ("Switch", "RefSwitch", "_SwitchN")
MERGES = ("Merge", "RefMerge")
_INT32 = tensors.dtype_enum(dtypes.INT32)
_JOIN = -1  # in place of a branch: the node takes its k-th input from the k-th branch


class _Choice(NamedTuple):
    predicate: Tensor
    branches: int
    taken: int


type _Path = tuple[_Choice, ...]


def passing(node: Node, source: Tensor | None = None) -> Node:
    """A node in place of a control-flow node that passes its first input, or `source`, straight on."""
    if not node.inputs:
        raise node.error("has no input")
    op = "RefIdentity" if node.op.startswith("Ref") else "Identity"
    return Node.create(
        node.library, node.name, op, [source or node.inputs[0]], {"T": node.raw_attr("T")}, node.controls
    )


def structure_branches(
    scope: Scope, nodes: list[Node], fetches: Sequence[Tensor], targets: Sequence[str], fed: Container[Tensor]
) -> list[Node]:
    """`nodes` are in order and hold no loops. The fetches and targets keep their names."""
    if not any(node.op in SWITCHES or node.op in MERGES for node in nodes):
        return nodes
    paths = _Paths(scope, nodes, fetches, fed)
    fronts = paths.fronts(fetches, targets)
    body = _Body(scope, paths.of_node, [*paths.nodes, *fronts.values()], 0, {}, (), ())
    names = {front.name: name for name, front in fronts.items()}
    return [node.replace(name=names[node.name]) if node.name in names else node for node in body.nodes]


class _Paths:
    """Finds each node's path, and leaves plain nodes and joins in place of Switch and Merge."""

    def __init__(self, scope: Scope, nodes: list[Node], fetches: Sequence[Tensor], fed: Container[Tensor]) -> None:
        self.scope = scope
        self.fed = fed
        self.nodes: list[Node] = []
        self.of_node: dict[str, _Path] = {}
        self._original = {node.name: node for node in nodes}
        self._fetched = {tensor.node for tensor in fetches}
        self._read = {*fetches, *(tensor for node in nodes for tensor in node.inputs)}
        self._switched: dict[Tensor, _Path | None] = {}
        self._moved: dict[Tensor, Tensor] = {}
        self._renamed: dict[str, str] = {}
        self._origins: dict[Tensor, Tensor] = {}
        self._dead: set[str] = set()
        for node in nodes:
            self._visit(node)

    def _visit(self, node: Node) -> None:
        if node.op in MERGES:
            return self._merge(node)
        path = _combined([*map(self._of_tensor, node.inputs), *map(self._of_control, node.controls)])
        if node.op == "ControlTrigger":  # it waits for dead inputs too, and is never dead itself
            self._add(node, ())
        elif path is None:
            self._dead.add(node.name)
        elif node.op in SWITCHES:
            self._switch(node, path)
        else:
            self._add(node, path)
        if node.op in ("Identity", *SWITCHES) and node.inputs and not is_reference(self._original, node.inputs[0]):
            ports = [Tensor(node.name, port) for port in range(node.output_count or 0)]
            self._origins.update((port, self._origin(node.inputs[0])) for port in ports if port not in self.fed)

    def _origin(self, tensor: Tensor) -> Tensor:
        """Two predicates are the same if they are copies of one tensor."""
        return self._origins.get(tensor, tensor)

    def _of_tensor(self, tensor: Tensor) -> _Path | None:
        if tensor in self.fed:
            return ()
        return self._switched[tensor] if tensor in self._switched else self._of_control(tensor.node)

    def _of_control(self, name: str) -> _Path | None:
        return None if name in self._dead else self.of_node.get(self._renamed.get(name, name), ())

    def _add(self, node: Node, path: _Path) -> Tensor:
        if len(path) > limits.MAX_CALL_DEPTH:
            raise node.error(f"is in conditions nested more than {limits.MAX_CALL_DEPTH} deep", LimitError)
        controls = tuple(self._renamed.get(name, name) for name in node.controls if name not in self._dead)
        self.nodes.append(rewired(node, self._moved).replace(controls=controls))
        self.of_node[node.name] = path
        if node.name not in self._original:
            self.scope.define(node)
        return Tensor(node.name)

    def _switch(self, node: Node, path: _Path) -> None:
        if len(node.inputs) != 2:
            raise node.error("must have two inputs")
        copy, predicate = passing(node), self._origin(node.inputs[1])
        if node.inputs[1] != predicate and node.inputs[1] not in self.fed:  # a copy may wait for an assertion
            copy = copy.replace(controls=(*copy.controls, node.inputs[1].node))
        if node.name in self._fetched:
            copy = copy.replace(name=self._renamed.setdefault(node.name, self.scope.names.fresh(f"{node.name}/input")))
        value = self._add(copy, path)
        branches = node.output_count or 0
        for port in range(branches):
            output = Tensor(node.name, port)
            if output not in self.fed:
                choice = _Choice(self._moved.get(predicate, predicate), branches, port)
                self._moved[output], self._switched[output] = value, _combined([path, (choice,)])

    def _merge(self, node: Node) -> None:
        options = {index: path for index, path in enumerate(map(self._of_tensor, node.inputs)) if path is not None}
        if not options:
            self._dead.add(node.name)
            return
        first, *others = options.values()
        path = tuple(choice for choice in first if all(choice in other for other in others))
        self._budget = len(node.inputs) * limits.MAX_CALL_DEPTH  # a decision tree can grow exponentially
        value = self._join(node, options, path, wants_index=False)
        if Tensor(node.name, 1) in self._read:
            outputs = [value, self._join(node, options, path, wants_index=True)]
            self._add(forward(node.library, node.name, outputs, node.output_types, node.controls), path)
        else:
            self._add(passing(node, value), path)

    def _join(self, merge: Node, options: dict[int, _Path], path: _Path, wants_index: bool) -> Tensor:
        """The Merge's value, or its value_index, given the choices of `path`: a decision tree over the others."""
        self._budget -= 1
        if not options or self._budget < 0:
            raise merge.error("is not reached under one plain set of conditions", UnsupportedError)
        index, open_choices = min(
            ((index, [choice for choice in option if choice not in path]) for index, option in options.items()),
            key=lambda item: len(item[1]),
        )
        name = self.scope.names.fresh(f"{merge.name}/choice")
        if not open_choices:
            if wants_index:
                return self._add(constant(merge.library, name, np.array(index, np.int32)), path)
            return merge.inputs[index]
        inputs = []
        for branch in range(open_choices[0].branches):
            taken = (*path, open_choices[0]._replace(taken=branch))
            alive = {index: option for index, option in options.items() if _combined([taken, option]) is not None}
            inputs.append(self._join(merge, alive, taken, wants_index))
        attrs = {"T": _INT32 if wants_index else merge.raw_attr("T"), "N": len(inputs)}
        join = Node.create(merge.library, name, "Merge", inputs, attrs)
        return self._add(join, (*path, open_choices[0]._replace(taken=_JOIN)))

    def fronts(self, fetches: Sequence[Tensor], targets: Sequence[str]) -> dict[str, Node]:
        """Nodes outside all branches, by the names that they must take, for the fetches and targets inside."""
        ports: dict[str, list[Tensor]] = {name: [] for name in targets if self._of_control(name) != ()}
        for tensor in fetches:
            if self._of_tensor(tensor) != ():
                ports.setdefault(tensor.node, []).append(tensor)
        fronts = {}
        for name, wanted in ports.items():
            checks = [check for tensor in wanted for check in self._liveness_checks(tensor)]
            count = max((tensor.port + 1 for tensor in wanted), default=0)
            inputs = [Tensor(name, port) if Tensor(name, port) in wanted else wanted[0] for port in range(count)]
            types = [self.scope.type_of(tensor) for tensor in inputs]
            front = self.scope.names.fresh(f"{name}/result")
            self._add(forward(self.scope.library, front, inputs, types, [*checks, name]), ())
            fronts[name] = self.nodes.pop()
        return fronts

    def _liveness_checks(self, tensor: Tensor) -> Iterable[str]:
        """TensorFlow fails when it is asked for a dead tensor."""
        path, library, fresh = self._of_tensor(tensor), self.scope.library, self.scope.names.fresh
        problem = f"'{tensor}' has no value, since its branch is not taken"
        if path is None:
            raise InvalidArgumentError(problem)
        for depth, choice in enumerate(path):
            for branch in set(range(choice.branches)) - {choice.taken}:
                other = (*path[:depth], choice._replace(taken=branch))
                operands = [np.array(False), np.array(problem.encode(), object)]
                inputs = [self._add(constant(library, fresh("dead"), operand), other) for operand in operands]
                check = Node.create(library, fresh(f"{tensor.node}/is_alive"), "Assert", inputs, {"T": ["string"]})
                yield self._add(check, other).node


def _combined(paths: Sequence[_Path | None]) -> _Path | None:
    """The path under which all of these hold, or None if they never do."""
    distinct = [path for path in dict.fromkeys(paths) if path != ()]
    if len(distinct) <= 1:
        return distinct[0] if distinct else ()
    if None in distinct:
        return None
    choices: dict[Tensor, _Choice] = {}
    for path in sorted(filter(None, distinct), key=len, reverse=True):
        for choice in path:
            if choices.setdefault(choice.predicate, choice) != choice:
                return None
    return tuple(choices.values())


class _Body:
    """The nodes whose paths agree up to `depth`, with an If or a Case for each group of those that go deeper."""

    def __init__(
        self,
        scope: Scope,
        paths: dict[str, _Path],
        members: list[Node],
        depth: int,
        arguments: dict[Tensor, Tensor],
        results: Iterable[Tensor],
        targets: Iterable[str],
    ) -> None:
        self.scope, self.paths, self.depth = scope, paths, depth
        self.nodes: list[Node] = []
        self.tensors = dict(arguments)  # where a tensor is to be found in this body, if not under its own name
        self.holders: dict[str, str] = {}  # the node of this body that is, or contains, each member
        self._members = {node.name: node for node in members}
        groups = self._groups()
        group_of = {node.name: index for index, group in enumerate(groups) for node in group}
        self._read_outside = set(results)
        self._awaited_outside = set(targets)
        for node in members:
            own = group_of[node.name]
            self._read_outside.update(tensor for tensor in self._reads(node) if group_of.get(tensor.node) != own)
            self._awaited_outside.update(name for name in node.controls if group_of.get(name) != own)
        for group in groups:
            if self._choice(group[0]):
                self._add_conditional(group)
            else:
                self._add(rewired(group[0], self.tensors), group)

    def _add(self, node: Node, group: list[Node]) -> None:
        controls = [self.holders[name] for member in group for name in member.controls if name in self.holders]
        self.nodes.append(node.replace(controls=tuple(dict.fromkeys(controls))))
        self.holders.update((member.name, node.name) for member in group)

    def _choice(self, node: Node) -> _Choice | None:
        path = self.paths[node.name]
        return path[self.depth] if len(path) > self.depth else None

    def _reads(self, node: Node, skipped: int = 0) -> list[Tensor]:
        return [*node.inputs, *(choice.predicate for choice in self.paths[node.name][self.depth + skipped :])]

    def _groups(self) -> list[list[Node]]:
        """Single nodes and the members of each conditional, in an order in which they can run."""
        members = self._members
        sources = {
            name: [source for source in (*(t.node for t in self._reads(node)), *node.controls) if source in members]
            for name, node in members.items()
        }
        connected = Groups(members)
        for name, node in members.items():
            for source in sources[name] if (choice := self._choice(node)) else ():
                if (other := self._choice(members[source])) and choice and other.predicate == choice.predicate:
                    connected.join(source, name)
        keys: dict[str, Hashable] = {name: connected.leader(name) for name in members}
        order = _sorted_groups(keys, sources)
        if len(order) < len(set(keys.values())):
            # A branch feeds a later one both directly and through its Merge, as in a gradient: split them by level.
            levels: dict[str, int] = defaultdict(int)
            for name in reversed(members):
                for source in sources[name]:
                    levels[source] = max(levels[source], levels[name] + (keys[source] != keys[name]))
            placed = set(order)
            keys = {name: key if key in placed else (key, levels[name]) for name, key in keys.items()}
            order = _sorted_groups(keys, sources)
        groups: dict[Hashable, list[Node]] = {key: [] for key in order}
        for name, node in members.items():
            groups[keys[name]].append(node)
        return list(groups.values())

    def _add_conditional(self, group: list[Node]) -> None:
        scope, names = self.scope, {node.name for node in group}
        predicate, count, _ = self.paths[group[0].name][self.depth]
        by_branch: dict[int, list[Node]] = defaultdict(list)
        for node in group:
            by_branch[self.paths[node.name][self.depth].taken].append(node)
        captured = dict.fromkeys(t for node in group for t in self._reads(node, skipped=1) if t.node not in names)
        arguments = {tensor: scope.argument(scope.type_of(tensor)) for tensor in captured}

        # Each output, with the tensor that each branch gives for it; None where the branch has no such value.
        outputs: dict[Tensor, Sequence[Tensor | None]] = {Tensor(join.name): join.inputs for join in by_branch[_JOIN]}
        for branch in range(count):
            for node in by_branch[branch]:
                for port in range(node.output_count or 0):
                    if (tensor := Tensor(node.name, port)) in self._read_outside:
                        outputs[tensor] = [tensor if other == branch else None for other in range(count)]
        types = [scope.type_of(tensor) for tensor in outputs]
        functions = [
            self._branch(by_branch[branch], arguments, [given[branch] for given in outputs.values()], types)
            for branch in range(count)
        ]
        attrs: dict[str, object] = {"Tin": [scope.type_of(tensor) for tensor in arguments], "Tout": types}
        if scope.type_of(predicate) == _INT32:
            op, attrs["branches"] = "Case", functions
        else:
            op, attrs["Tcond"] = "If", "bool"
            attrs["else_branch"], attrs["then_branch"] = functions[0], functions[-1]
        name = scope.names.fresh(f"{group[-1].name.removesuffix('/choice').rpartition('/')[0] or 'cond'}/{op}")
        node = Node.create(scope.library, name, op, [predicate, *arguments], attrs)
        self._add(rewired(node, self.tensors), group)
        self.tensors.update((tensor, Tensor(name, port)) for port, tensor in enumerate(outputs))

    def _branch(
        self, members: list[Node], arguments: dict[Tensor, Tensor], results: list[Tensor | None], types: list[int]
    ) -> str:
        scope, library = self.scope, self.scope.library
        targets = [node.name for node in members if node.name in self._awaited_outside]
        body = _Body(scope, self.paths, members, self.depth + 1, arguments, filter(None, results), targets)
        given = [
            (body.tensors.get(tensor, tensor) if tensor else self._filler(body, enum), enum)
            for tensor, enum in zip(results, types)
        ]
        parameters = [(argument.node, scope.type_of(argument)) for argument in arguments.values()]
        effects = dict.fromkeys(body.holders[name] for name in targets)
        name = library.unused_name("branch")
        library.add(Function.create(library, name, parameters, body.nodes, given, effects))
        return name

    def _filler(self, body: _Body, enum: int) -> Tensor:
        """A result that nothing reads when this branch is taken."""
        attrs = {"dtype": enum, "shape": ()}
        body.nodes.append(Node.create(self.scope.library, self.scope.names.fresh("unused"), "FakeParam", attrs=attrs))
        return Tensor(body.nodes[-1].name)


def _sorted_groups(keys: dict[str, Hashable], sources: dict[str, list[str]]) -> list[Hashable]:
    """The groups in dependency order, without those that a cycle holds up."""
    waiting = dict.fromkeys(keys.values(), 0)
    users: dict[Hashable, list[Hashable]] = defaultdict(list)
    for name, key in keys.items():
        for source in sources[name]:
            if keys[source] != key:
                users[keys[source]].append(key)
                waiting[key] += 1
    ready, order = deque(key for key, count in waiting.items() if not count), []
    while ready:
        order.append(ready.popleft())
        for user in users[order[-1]]:
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)
    return order
