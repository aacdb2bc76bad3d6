"""`Builder` makes a node of the syntax tree from each rule of the grammar."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from lark import Transformer, v_args

from mdpkit.core.source import Place
from mdpkit.errors import did_you_mean
from mdpkit.formats.tables.sheet import Sheet
from mdpkit.language.syntax import tree
from mdpkit.language.syntax.inline_tables import Mark, Row, plain_rows, repeated_field, sheet_of
from mdpkit.language.syntax.lexer import Token
from mdpkit.language.syntax.tree import Block, Expression, Operation


def _operation(operator: str, *operands: Expression) -> Expression:
    if len(operands) == 1:
        return operands[0]
    return Operation(operands[0].at.through(operands[-1].at), operator, operands)


@v_args(inline=True)
class Builder(Transformer[Any, Any]):
    """Lark calls the attribute that has a rule's name with the nodes of that rule's parts."""

    def NAME(self, token: Token) -> tree.Name:
        return tree.Name(token.at, token.text)

    def STRING(self, token: Token) -> tree.Quoted:
        return tree.Quoted(token.at, token.text[1:-1])

    def model(self, *children: Any) -> tuple[Any, ...]:
        return children

    block = branches = choices = signature = directions = arguments = target = model

    # Rules whose parts are just the fields of their nodes

    parameter = tree.Parameter
    definition = tree.Definition
    assumption = tree.Assumption
    procedure = tree.Procedure
    variable = tree.Variable
    action = tree.Action
    each_step = tree.EachStep
    terminal = tree.Terminal
    policy = tree.Policy
    claim = tree.Claim
    setting = choice = local = tree.Binding
    for_ = tree.For
    while_ = tree.While

    # Declarations

    def start(self, word: Token, body: Block) -> tree.Start:
        return tree.Start(word.at, body)

    def objective(self, sense: Token, term: Expression, *limits: tree.Constraint) -> tree.Objective:
        return tree.Objective(sense.at.through(term.at), sense.text == "minimize", term, limits)

    def lone_objective(self, objective: tree.Objective, *limits: tree.Constraint) -> tree.Objective:
        return objective._replace(constraints=objective.constraints + limits)

    def constraint(self, name: Any, relation: Token, bound: Expression) -> tree.Constraint:
        return tree.Constraint(tree.Name(*name), relation.text == "<=", bound)

    def change(self, steps: Expression, *settings: tree.Binding) -> tree.Change:
        return tree.Change(steps, settings)

    # Grids

    def grid(self, thin: Token | None, text: Token | tree.Quoted, scale: Any) -> tree.Grid:
        source, start, end = text.at
        rows = Place(source, start + 3, end - 3) if isinstance(text, Token) else text
        return tree.Grid(text.at, rows, scale, thin is not None)

    def tile(self, characters: tree.Quoted, *rest: Any) -> tree.Tile:
        return tree.Tile(characters, rest[:-1], rest[-1])

    def command(self, word: Token, argument: Any = None) -> tree.Command:
        return tree.Command(word.at.through((argument or word).at), word.text, argument)

    trait = field = command

    def moves(self, directions: tuple[tree.Name, ...], slip: Any, body: Any) -> tree.Moves:
        return tree.Moves(directions[0].at.through(directions[-1].at), directions, slip, body or ())

    # Tables

    def table(self, word: Token, _: Token, content: Any, *__: Token) -> tree.Table:
        return tree.Table(word.at, content)

    def rows(self, *children: Any) -> Sheet:
        lines: list[Row | Mark] = []
        for child in children:
            lines += plain_rows(child.at) if isinstance(child, Token) else [child]
        return sheet_of(lines)

    def row(self, state: Any, action: Any, following: Any, *fields: Any) -> Row:
        cells: dict[str, Place] = {}
        for at, word, expression in fields:
            if word in cells:
                raise repeated_field(at)
            cells[word] = expression.at
        at = state.at.through((fields[-1] if fields else following).at)
        return Row(at, state.text, action.text, following.text, cells)

    def mark(self, word: tree.Name, *states: tree.Name) -> Mark:
        if word.text not in ("start", "terminal"):
            hint = did_you_mean(word.text, ("start", "terminal"))
            at = word.at.through(states[-1].at)
            raise at.error("this row has no `->`", help=hint or "a row is `state action -> next`")
        return Mark(word.text, states)

    def label(self, *parts: Any) -> tree.Name:
        at, last = parts[0].at.through(parts[-1].at), parts[-1]
        if isinstance(last, Token) and not last.text.isdecimal():
            raise at.error("a table's names are words or integers", help=f'write `"{at.text}"`')
        return tree.Name(at, "".join(part.text for part in parts))

    # Statements

    def assign(self, target: Any, operator: Token, value: Expression) -> tree.Assign:
        name, *indices = target
        at = name.at.through(value.at)
        return tree.Assign(at, name, tuple(indices), operator.text, value)

    def earning(self, word: Token, *parts: Any) -> tree.Earning:
        name, amount = parts[0] if len(parts) > 1 else None, parts[-1]
        return tree.Earning(word.at.through(amount.at), word.text, name, amount)

    def if_(self, *children: Any) -> tree.If:
        *arms, otherwise = children
        return tree.If((*arms, tree.Arm(arms[0].at, None, otherwise or ())))

    def arm(self, test: Expression, body: Block) -> tree.Arm:
        return tree.Arm(test.at, test, body)

    def chance(self, word: Token, _: Token, arms: Any, __: Token) -> tree.Chance:
        return tree.Chance(word.at, arms)

    def branch(self, head: Any, _: Token, body: Any) -> tree.Arm:
        block = body if type(body) is tuple else (body,)
        return tree.Arm(head.at, None if isinstance(head, Token) else head, block)

    # Expressions

    def conditional(self, then: Expression, test: Expression, otherwise: Expression) -> Operation:
        return Operation(then.at.through(otherwise.at), "if", (test, then, otherwise))

    def disjunction(self, *operands: Expression) -> Expression:
        return _operation("or", *operands)

    def conjunction(self, *operands: Expression) -> Expression:
        return _operation("and", *operands)

    def comparison(self, *children: Any) -> Expression:
        links = zip(children[1::2], pairwise(children[::2]), strict=True)
        return _operation("and", *(_operation(operator, *sides) for operator, sides in links))

    def comparator(self, *words: Token) -> str:
        return " ".join(word.text for word in words)

    def sum(self, first: Expression, *rest: Any) -> Expression:
        signed = zip(rest[::2], rest[1::2], strict=True)
        terms = (term if sign.text == "+" else self.prefix(sign, term) for sign, term in signed)
        return _operation("+", first, *terms)

    def infix(self, left: Expression, operator: Token, right: Expression) -> Expression:
        return _operation(operator.text, left, right)

    def prefix(self, sign: Token, operand: Expression) -> Expression:
        at = sign.at.through(operand.at)
        if sign.text == "-" and isinstance(operand, tree.Number):
            return tree.Number(at, -operand.value)
        return Operation(at, "neg" if sign.text == "-" else sign.text, (operand,))

    def number(self, token: Token) -> tree.Number:
        digits = token.text.replace("_", "")
        if digits.isdecimal() and (len(digits) > 19 or int(digits) >= 2**63):
            hint = "integers have 64 bits; a real, such as 1e30, may be larger"
            raise token.at.error("this number would overflow", help=hint)
        if math.isinf(float(digits)):
            raise token.at.error("this number would overflow", help="reals end at about 1e308")
        return tree.Number(token.at, int(digits) if digits.isdecimal() else float(digits))

    def numbers(self, token: Token) -> tree.Numbers:
        texts = token.text[1:-1].replace(",", " ").split()
        values = [int(text) if text.lstrip("-").isdecimal() else float(text) for text in texts]
        return tree.Numbers(token.at, values)

    def truth(self, token: Token) -> tree.Number:
        return tree.Number(token.at, token.text.lower() == "true")

    def index(self, items: Expression, _: Token, position: Expression, end: Token) -> Operation:
        return Operation(items.at.through(end.at), "index", (items, position))

    def parenthesized(self, start: Token, inner: Expression, end: Token) -> Expression:
        return inner._replace(at=start.at.through(end.at))

    def list_(self, start: Token, items: Any, end: Token) -> Expression:
        at = start.at.through(end.at)
        if isinstance(items, tree.Comprehension):
            return items._replace(at=at)
        for item in items or ():
            if isinstance(item, tree.Binding):
                raise item.name.at.error("`=` cannot stand here", help="to compare, write `==`")
        return Operation(at, "list", items or ())

    def set_(self, start: Token, items: Any, end: Token) -> Operation:
        members = self.list_(start, items, end)
        return Operation(members.at, "set", (members,))

    def call(self, name: tree.Name, _: Token, items: Any, end: Token) -> tree.Call:
        items = (items,) if isinstance(items, tree.Comprehension) else items or ()
        arguments = tuple(item for item in items if not isinstance(item, tree.Binding))
        keywords = tuple(item for item in items if isinstance(item, tree.Binding))
        return tree.Call(name.at.through(end.at), name, arguments, keywords)

    def generator(self, item: Expression, *clauses: tree.Clause) -> tree.Comprehension:
        last = (clauses[-1].domain, *clauses[-1].conditions)[-1]
        return tree.Comprehension(item.at.through(last.at), item, clauses)

    def clause(self, name: tree.Name, domain: Expression, *conditions: Expression) -> tree.Clause:
        return tree.Clause(name, domain, conditions)
