"""Joins a module and the shardproof modules that it imports into one list of statements."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def flatten(*paths: Path) -> list[ast.stmt]:
    """Without annotations and docstrings. The last file's names stay as they are."""
    bundle = _Bundle()
    bundle.taken |= set(_defined(_parse(paths[-1]).body))
    for path in paths:
        bundle.add(path, keep_names=path is paths[-1])
    return bundle.statements


def bound_names(statement: ast.stmt) -> list[str]:
    """Of a plain definition or assignment."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
        return [statement.targets[0].id]
    return []


class _Bundle:
    def __init__(self) -> None:
        self.statements: list[ast.stmt] = []
        self.taken: set[str] = set()
        self._names: dict[Path, dict[str, str]] = {}
        self._imports: set[str] = set()

    def add(self, path: Path, keep_names: bool = False) -> dict[str, str]:
        """Returns what each of the module's names is now called."""
        if path in self._names:
            return self._names[path]
        tree = _parse(path)
        names = self._names[path] = {}
        for name in _defined(tree.body):
            names[name] = name if keep_names else self._free_name(name, path)
        mentioned = {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}
        renamer = _Renamer(names)
        for statement in _Stripper().visit(tree).body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for alias in statement.names:
                    self._import(statement, alias, renamer, mentioned)
            else:
                self.statements.append(renamer.visit(statement))
        return names

    def _free_name(self, name: str, path: Path) -> str:
        if name in self.taken:
            name = f"{path.parent.name.strip('_')}_{path.stem}_{name}"
        self.taken.add(name)
        return name

    def _import(
        self,
        statement: ast.Import | ast.ImportFrom,
        alias: ast.alias,
        renamer: "_Renamer",
        mentioned: set[str],
    ) -> None:
        parent = getattr(statement, "module", None)
        root, *below = f"{parent}.{alias.name}".split(".") if parent else alias.name.split(".")
        local = alias.asname or alias.name.partition(".")[0]
        if root == "shardproof":
            module = _PACKAGE.joinpath(*below).with_suffix(".py")
            if module.exists():
                renamer.modules[local] = self.add(module)
            elif below[:-1]:
                renamer.names[local] = self.add(module.parent.with_suffix(".py"))[alias.name]
            else:
                raise ValueError("it imports shardproof itself, not shardproof.adapter")
        elif root != "__future__":
            single = ast.ImportFrom(parent, [alias], 0) if parent else ast.Import([alias])
            if ast.unparse(single) not in self._imports:
                self._imports.add(ast.unparse(single))
                # What a module imports and never names, it imports for the effect.
                for_effect = local not in mentioned and root not in sys.stdlib_module_names
                self.statements.append(
                    ast.If(ast.Constant(1), [single], []) if for_effect else single
                )


def _parse(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes())


def _defined(statements: list[ast.stmt]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            yield statement.target.id
        yield from bound_names(statement)


class _Stripper(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        return None if ast.unparse(node.test) == "TYPE_CHECKING" else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """The fields of a dataclass need some annotation."""
        fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
        node.body = [each for each in node.body if each not in fields]
        self.generic_visit(node)
        for each in fields:
            each.annotation = ast.Name("object", ast.Load())
        node.body[:0] = fields
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return ast.Assign([node.target], node.value, lineno=0) if node.value else None


class _Renamer(ast.NodeTransformer):
    def __init__(self, names: dict[str, str]) -> None:
        self.names = names
        self.modules: dict[str, dict[str, str]] = {}
        self._locals: set[str] = set()
        self._depth = 0

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._locals:
            node.id = self.names.get(node.id, node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = node.value.id if isinstance(node.value, ast.Name) else None
        if owner not in self.modules or owner in self._locals:
            return self.generic_visit(node)
        name = self.modules[owner][node.attr]
        if name in self._locals:
            raise ValueError(f"a local variable would hide {owner}.{node.attr}")
        return ast.Name(name, node.ctx)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer = self._locals
        self._locals = outer | {
            each.arg if isinstance(each, ast.arg) else each.id
            for each in ast.walk(node)
            if isinstance(each, ast.arg)
            or (isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
        }
        self._definition(node)
        self._locals = outer
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self._definition(node)
        return node

    def _definition(self, node: ast.FunctionDef | ast.ClassDef) -> None:
        if not self._depth:
            node.name = self.names.get(node.name, node.name)
        self._depth += 1
        self.generic_visit(node)
        self._depth -= 1
