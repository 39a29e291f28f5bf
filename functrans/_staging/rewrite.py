"""Rewrites a function's branches and loops, on top of routing, so that they can be traced as ops.

    for i in range(n):            for <item> in S.loop(<frame>, site, S.called(range, n)):
        if a[i] < 0:                  i = <item>
            break                     <branch> = S.branch(<frame>, site, a[i] < 0)
        total += a[i]                 if <branch> is not False:
                                          <jump> = BREAKS
                                      if <branch> is False or ... <branch>.switch():
                                          total += a[i]

Each body is also in a ``try`` that tells its hook of exceptions. It stays in the user's frame, and
is there once. A jump becomes an assignment, and what it would have skipped goes behind a test.
``<frame>`` is a closure over the function's variables, through which the hooks read and set them.
"""

import ast
import copy
from collections.abc import Collection, Iterable, Sequence
from typing import cast

from functrans._routing.rewrite import CELLS, at
from functrans._routing.syntax import is_imported, messages_of
from functrans._staging.expressions import ExpressionRewriter, ask, load
from functrans._staging.guesses import may_be_labels, may_be_none, with_choices_as_statements
from functrans._staging.liveness import (
    NONE,
    Exits,
    Liveness,
    Names,
    assigned_in,
    own_scope,
    parameters_of,
    read_in,
)
from functrans._staging.sites import BREAKS, CONTINUES, GOES_ON, JUMP, RAN_OUT, RESULT, RETURNS

_FRAME = "<frame>"
_CODES: dict[type, int] = {ast.Continue: CONTINUES, ast.Break: BREAKS, ast.Return: RETURNS}
_STAGED = (ast.If, ast.For, ast.While, ast.Assert)
_REFLECTING = frozenset({"locals", "vars", "eval", "exec", "dir", "_getframe", "currentframe"})
_PURE_CALLS = frozenset({"abs", "len", "min", "max", "float"})
_DEEPEST = 8  # blocks into which to move the code after a jump. Python allows twenty in all.


def _jumps_in(statements: Iterable[ast.AST]) -> set[int]:
    """The jumps that lead out of some statements."""
    found: set[int] = set()
    for node in statements:
        if type(node) in _CODES:
            found.add(_CODES[type(node)])
        elif isinstance(node, ast.For | ast.While):
            found |= _jumps_in(node.body) & {RETURNS} | _jumps_in(node.orelse)
        elif not isinstance(node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found |= _jumps_in(ast.iter_child_nodes(node))
    return found


def _always_leaves(statements: Sequence[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return _always_leaves(last.body) and _always_leaves(last.orelse)
    return type(last) in _CODES or isinstance(last, ast.Raise)


def _can_stage(function: ast.FunctionDef) -> bool:
    nodes = [part for statement in function.body for part in own_scope(statement)]
    for node in nodes:
        is_reflecting = getattr(node, "id", getattr(node, "attr", None)) in _REFLECTING
        if (
            is_reflecting
            or isinstance(node, ast.Yield | ast.YieldFrom)
            or _jumps_in(getattr(node, "finalbody", ()))
        ):
            return False
    return any(isinstance(node, _STAGED) for node in nodes)


def _read_at_head(node: ast.stmt) -> Names:
    """What a statement reads, apart from any others in it. A loop's head is seen to by the loop."""
    match node:
        case ast.If(test=head) | ast.Match(subject=head):
            return read_in(head)
    return NONE if hasattr(node, "body") else read_in(node)


def _set(name: str, value: ast.expr | int, place: ast.AST) -> ast.stmt:
    given = value if isinstance(value, ast.expr) else ast.Constant(value)
    return at(place, ast.Assign([ast.Name(name, ast.Store())], given))


def _method(owner: str, name: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    return at(
        place, ast.Call(ast.Attribute(load(owner, place), name, ast.Load()), list(arguments), [])
    )


def _is(name: str, value: bool, place: ast.AST, negated: bool = False) -> ast.expr:
    return ast.Compare(
        load(name, place), [ast.IsNot() if negated else ast.Is()], [ast.Constant(value)]
    )


def _watched(body: list[ast.stmt], owner: str, place: ast.AST) -> list[ast.stmt]:
    test = ast.UnaryOp(ast.Not(), ask("caught", place, load(owner, place)))
    handler = ast.ExceptHandler(None, None, [ast.If(test, [ast.Raise()], [])])
    return [at(place, ast.Try(body, [handler], [], []))] if body else []


class _Scope:
    """What is known of the function that is being rewritten."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.live = live = Liveness(function)
        nodes = [part for statement in function.body for part in own_scope(statement)]
        self.globals = {name for x in nodes if isinstance(x, ast.Global) for name in x.names}
        self.names = parameters_of(function) | assigned_in(*function.body) | read_in(*function.body)
        staged = assigned_in(*(x for x in nodes if isinstance(x, _STAGED))) - live.captured
        deleted = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Del)}
        self.may_be_unbound = live.at_entry - parameters_of(function) | deleted | live.captured
        self.labels = frozenset(staged & may_be_labels(function))
        self.may_lack = self.labels | staged & (self.may_be_unbound | may_be_none(function))
        self.has_returns = any(RETURNS in _jumps_in([x]) for x in nodes if isinstance(x, _STAGED))
        self.depth = self.count = 0


class StagingRewriter(ExpressionRewriter):
    _scope: _Scope | None = None

    def _visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        outer, self._scope = self._scope, None
        with self._in_scope(is_function=False):
            routed = super()._visit_ClassDef(node)
        self._scope = outer
        return routed

    def _visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.stmt:
        outer = self._scope
        node = with_choices_as_statements(node) if outer is None else node
        self._scope = scope = (
            _Scope(node) if isinstance(node, ast.FunctionDef) and _can_stage(node) else None
        )
        with self._in_scope(True, scope.may_lack - messages_of(node) if scope else NONE):
            routed = super()._visit_FunctionDef(node)
        self._scope = outer
        return routed

    _visit_AsyncFunctionDef = _visit_FunctionDef

    def _body_of(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.stmt]:
        if (scope := self._scope) is None:
            return super()._body_of(node)
        docstring, statements = (
            node.body[: ast.get_docstring(node) is not None],
            node.body[ast.get_docstring(node) is not None :],
        )
        end = at(node.body[-1], ast.Return(None))
        scope.live.before[end] = scope.live.after[end] = NONE
        scope.live.exits[end] = Exits()
        needs_end = scope.has_returns and not _always_leaves(statements)
        body = self._block([*statements, end] if needs_end else statements)
        declarations = [
            x
            for part in statements
            for x in own_scope(part)
            if isinstance(x, ast.Global | ast.Nonlocal)
        ]
        cells = [
            load(name, node)
            for name in sorted({JUMP, *[RESULT] * scope.has_returns, *scope.names - {"super"}})
        ]
        closure = ast.Lambda(
            ast.arguments([], [ast.arg(CELLS)], None, [], [], None, []),
            ast.Tuple(cells, ast.Load()),
        )
        first = node.body[0]
        last = [at(node.body[-1], ast.Return(ask("returned", node.body[-1], load(RESULT, first))))]
        start = [
            *map(copy.copy, declarations),
            _set(JUMP, GOES_ON, first),
            _set(_FRAME, at(first, closure), first),
        ]
        return [*docstring, *start, *body, *last * scope.has_returns]

    # Blocks

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """After a statement that may jump, each run of others is behind a test of that."""
        scope, found = self._scope, list[ast.stmt]()
        assert scope is not None
        position, may_have_jumped = 0, False
        while position < len(statements):
            end = next(
                (n for n in range(position, len(statements)) if self._jumps([statements[n]])),
                len(statements) - 1,
            )
            *others, last = run = statements[position : end + 1]
            rest = statements[end + 1 :] if self._takes_the_rest(last) else ()
            scope.depth += may_have_jumped
            lowered = [
                x for statement in others for x in self._statement(statement)
            ] + self._statement(last, rest)
            scope.depth -= may_have_jumped
            if may_have_jumped:
                test = ast.Compare(load(JUMP, run[0]), [ast.Eq()], [ast.Constant(GOES_ON)])
                site = self._site_of("", run[0], [*run, *rest], statements[:position])
                lowered = self._branch(
                    site, test, [_set(JUMP, GOES_ON, run[0]), *lowered], [], run[0]
                )
            found += lowered
            position, may_have_jumped = (
                len(statements) if rest or type(last) in _CODES else end + 1,
                True,
            )
        return found

    def _jumps(self, statements: Sequence[ast.stmt]) -> set[int]:
        assert self._scope is not None
        return _jumps_in(statements) - (set() if self._scope.has_returns else {RETURNS})

    def _takes_the_rest(self, node: ast.stmt) -> bool:
        """Whether one arm always jumps and the other never, so that what follows can go in that."""
        if not isinstance(node, ast.If) or self._scope is None or self._scope.depth >= _DEEPEST:
            return False
        pairs = (node.body, node.orelse), (node.orelse, node.body)
        return any(
            _always_leaves(one) and self._jumps(one) and not self._jumps(other)
            for one, other in pairs
        )

    def _live_past_jumps(self, statements: Sequence[ast.stmt]) -> Names:
        """Where each ``break`` and ``continue`` among these leads."""
        assert self._scope is not None
        if not (jumps := self._jumps(statements)):
            return NONE
        exits = self._scope.live.exits[statements[0]]
        on_break = exits.on_break if BREAKS in jumps else NONE
        return on_break | (exits.on_continue if CONTINUES in jumps else NONE)

    def _site_of(
        self,
        kind: str,
        node: ast.AST,
        statements: Sequence[ast.stmt],
        earlier: Sequence[ast.stmt] = (),
    ) -> ast.expr:
        """For a branch that holds these statements.

        A jump in the ``earlier`` ones skips them, so what they would overwrite may yet be read.
        """
        assert self._scope is not None
        live, kept = self._scope.live, self._live_past_jumps(earlier)
        beyond = kept | self._live_past_jumps(statements)
        before = live.before[statements[0]] | assigned_in(
            getattr(statements[0], "test", ast.Pass())
        )
        after = live.after[statements[-1]] | beyond
        return self._full_site(kind, node, statements, before | (NONE if kind else beyond), after)

    def _full_site(
        self,
        kind: str,
        node: ast.AST,
        parts: Sequence[ast.AST],
        before: Names,
        after: Names,
        *facts: object,
    ) -> ast.expr:
        scope = self._scope
        assert scope is not None
        returns = scope.has_returns and RETURNS in _jumps_in(parts)
        hidden = {JUMP, *[RESULT] * returns}
        assigned = assigned_in(*parts) | hidden
        unbound = scope.may_be_unbound
        groups: list[Collection[str]] = [
            assigned,
            before | hidden,
            after | hidden,
            unbound,
            self._lacking | {RESULT},
        ]
        names = (
            tuple(sorted(self._mangled(x) for x in group if x in assigned)) for group in groups
        )
        return self._site(kind or "jump", node, *names, *facts)

    def _branch(
        self,
        site: ast.expr,
        test: ast.expr,
        body: list[ast.stmt],
        orelse: list[ast.stmt],
        place: ast.AST,
        loop: str = "",
    ) -> list[ast.stmt]:
        name, arguments = self._new_name("branch"), (load(_FRAME, place), site, test)
        opened = (
            ask("test_of", place, load(loop, place), *arguments)
            if loop
            else ask("branch", place, *arguments)
        )
        switches = ast.BoolOp(
            ast.And(), [_is(name, True, place, True), _method(name, "switch", place)]
        )
        joins = ast.If(_is(name, False, place, True), [ast.Expr(_method(name, "join", place))], [])
        return [
            _set(name, opened, place),
            at(
                place,
                ast.If(
                    _is(name, False, place, True), _watched(body, name, place) or [ast.Pass()], []
                ),
            ),
            at(
                place,
                ast.If(
                    ast.BoolOp(ast.Or(), [_is(name, False, place), switches]),
                    [*_watched(orelse, name, place), joins],
                    [],
                ),
            ),
        ]

    def _new_name(self, kind: str) -> str:
        assert self._scope is not None
        self._scope.count += 1
        return f"<{kind} {self._scope.count}>"

    def _nested(self, statements: Sequence[ast.stmt], blocks: int = 1) -> list[ast.stmt]:
        assert self._scope is not None
        self._scope.depth += blocks
        found = self._block(statements)
        self._scope.depth -= blocks
        return found

    # Statements

    def _statement(self, node: ast.stmt, rest: Sequence[ast.stmt] = ()) -> list[ast.stmt]:
        assert self._scope is not None
        labels = self._scope.labels and self._scope.labels & _read_at_head(node)
        returns_itself = not self._scope.has_returns and RETURNS in _jumps_in([node])
        if not labels or returns_itself or self._scope.depth >= _DEEPEST:
            return self._lowered(node, rest)
        self._scope.depth += 2
        lowered = self._lowered(node, rest)
        self._scope.depth -= 2
        site = self._site_of("choice of labels", node, [node, *rest])
        return self._for_each_label(labels, site, lowered, node)

    def _for_each_label(
        self, labels: Names, site: ast.expr, body: list[ast.stmt], place: ast.AST
    ) -> list[ast.stmt]:
        name, names = self._new_name("cases"), map(self._mangled, sorted(labels))
        cases = ask("cases", place, load(_FRAME, place), site, *map(ast.Constant, names))
        target = ast.Name(self._new_name("item"), ast.Store())
        runs = ast.For(target, load(name, place), _watched(body, name, place), [])
        return [_set(name, cases, place), at(place, runs)]

    def _lowered(self, node: ast.stmt, rest: Sequence[ast.stmt]) -> list[ast.stmt]:
        assert self._scope is not None
        match node:
            case ast.If(test=test, body=body, orelse=orelse):
                arms = (
                    (body, [*orelse, *rest])
                    if _always_leaves(body) and self._jumps(body)
                    else ([*body, *rest], orelse)
                )
                site = self._site_of("if", node, [node, *rest])
                return self._branch(
                    site, self._test(test), self._nested(arms[0]), self._nested(arms[1]), node
                )
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.Assert(test=test, msg=message):
                fails = at(node, ast.Assert(ast.Constant(False), message and self.visit(message)))
                site, raises = (
                    self._site_of("assert", node, [node]),
                    [ast.Expr(ask("raising", node)), fails],
                )
                lowered = self._branch(
                    site, ask("negated", test, self._test(test)), raises, [], node
                )
                return [at(node, ast.If(ast.Name("__debug__", ast.Load()), lowered, []))]
            case ast.Raise():
                return [at(node, ast.Expr(ask("raising", node))), self.visit(node)]
            case ast.Return(value=value) if self._scope.has_returns:
                return [
                    _set(RESULT, self._or_none(value or ast.Constant(None)), node),
                    _set(JUMP, RETURNS, node),
                ]
            case ast.Break() | ast.Continue():
                return [_set(JUMP, _CODES[type(node)], node)]
            case ast.Global() | ast.Nonlocal():
                return [at(node, ast.Pass())]  # it is at the top now, before the closure
            case ast.With() | ast.Try() | ast.TryStar() | ast.Match():
                return [self._compound(node)]
        return [self.visit(node)]

    def _compound(self, node: ast.stmt) -> ast.stmt:
        """A statement that is not staged itself, but may hold some that are."""

        def hollow(part: ast.AST) -> ast.AST:
            part = copy.copy(part)
            vars(part).update(
                {name: [] for name in ("body", "orelse", "finalbody") if hasattr(part, name)}
            )
            vars(part).update(
                {
                    name: list(map(hollow, getattr(part, name)))
                    for name in ("handlers", "cases")
                    if hasattr(part, name)
                }
            )
            return part

        def clauses(part: ast.AST) -> list[ast.AST]:
            return [part, *getattr(part, "handlers", ()), *getattr(part, "cases", ())]

        routed = self.visit(hollow(node))
        for given, made in zip(clauses(node), clauses(routed), strict=True):
            for name in filter(vars(given).get, ("body", "orelse", "finalbody")):
                setattr(made, name, self._nested(getattr(given, name), 2))
        if isinstance(node, ast.Try | ast.TryStar) and node.orelse and self._jumps(node.body):
            test = ast.Compare(load(JUMP, node), [ast.Eq()], [ast.Constant(GOES_ON)])
            site = self._site_of("", node.orelse[0], node.orelse, node.body)
            vars(routed)["orelse"] = self._branch(site, test, vars(routed)["orelse"], [], node)
        return cast(ast.stmt, routed)

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        scope, name, item = self._scope, self._new_name("loop"), self._new_name("item")
        assert scope is not None
        head, after = scope.live.at_head[node], scope.live.after[node]
        is_while, jumps = isinstance(node, ast.While), self._jumps(node.body)
        parts = [node.test if isinstance(node, ast.While) else node.target, *node.body]
        is_pure = isinstance(node, ast.While) and self._is_pure(node.test)
        facts = tuple(sorted(jumps | ({RAN_OUT} if is_while else set()))), is_pure
        later = head | after if BREAKS in jumps else head
        site = self._full_site("while" if is_while else "for", node, parts, head, later, *facts)
        labels = scope.labels & read_in(node.test) if isinstance(node, ast.While) else NONE
        body = self._nested(node.body, 2 + is_while + 2 * bool(labels))
        if isinstance(node, ast.While):
            arms = self._full_site("", node, parts, head | assigned_in(node.test), later)
            body = self._branch(
                arms, self._test(node.test), body, [_set(JUMP, RAN_OUT, node)], node, name
            )
            if labels:
                each = self._full_site("choice of labels", node, parts, head, later)
                body = self._for_each_label(labels, each, body, node)
            given = []
        else:
            body.insert(
                0, self.visit(at(node.target, ast.Assign([node.target], load(item, node.target))))
            )
            given = [self._source(node.iter)]
        lowered = [
            _set(name, ask("loop", node, load(_FRAME, node), site, *given), node),
            at(
                node,
                ast.For(
                    ast.Name(item, ast.Store()), load(name, node), _watched(body, name, node), []
                ),
            ),
        ]
        if node.orelse:
            ran_out = ast.Attribute(load(name, node), "ran_out", ast.Load())
            site = self._full_site(
                "",
                node.orelse[0],
                node.orelse,
                scope.live.before[node.orelse[0]] | after,
                after.union(*scope.live.exits[node]),
            )
            lowered += self._branch(site, ran_out, self._nested(node.orelse), [], node.orelse[0])
        return lowered

    def _is_pure(self, test: ast.expr) -> bool:
        calls = [x.func for x in ast.walk(test) if isinstance(x, ast.Call)]
        are_pure = all(
            getattr(x, "id", "") in _PURE_CALLS
            or (is_imported(x, {"np", "numpy", "math"}) and "random" not in ast.dump(x))
            for x in calls
        )
        return are_pure and not assigned_in(test)
