"""The Griffe extension. Read as source, `fork = blocking(Base._fork)` is an attribute; this makes it a method."""

import copy

import griffe

PACKAGE = "langgraph_tigris"
# For each maker in _api/methods.py: whether its method is awaited, and what wraps the operation's result type.
MAKERS = {
    "blocking": (False, None),
    "awaited": (True, None),
    "iterated": (False, "Iterator"),
    "aiterated": (False, "AsyncIterator"),
}
MANAGERS = {
    "contextlib.contextmanager": "AbstractContextManager",
    "contextlib.asynccontextmanager": "AbstractAsyncContextManager",
}


class Methods(griffe.Extension):
    def on_package(self, *, pkg, **_):
        if pkg.name != PACKAGE:
            for member in walk(pkg):
                keep_summary(member)
            return
        for member in walk(pkg):
            if member.is_function:
                show_as_manager(member)
            elif member.is_module:
                rename_overloads(member)
        classes = [member for member in walk(pkg) if member.is_class]
        for cls in classes:
            for member in list(cls.members.values()):
                if not member.is_alias and member.is_attribute and (method := as_method(cls, member)):
                    cls.set_member(member.name, method)
        for cls in classes:
            for member in cls.members.values():
                if not member.is_alias and member.is_function and not member.docstring:
                    member.docstring = borrowed_docstring(cls, member.name)


def walk(parent):
    for member in parent.members.values():
        if not member.is_alias:
            yield member
            yield from walk(member)


def keep_summary(member):
    """The rest of LangGraph's docstrings is about its own backends, and links into its own site."""
    if member.docstring:
        member.docstring.value = member.docstring.value.partition("\n\n")[0]


def show_as_manager(function):
    """The annotation of a `@contextmanager` is the generator's, and not what the caller gets."""
    for decorator in function.decorators:
        if (manager := MANAGERS.get(decorator.callable_path)) and isinstance(function.returns, griffe.ExprSubscript):
            function.returns = griffe.ExprSubscript(griffe.ExprName(manager), function.returns.slice)
            function.labels.discard("async")


def rename_overloads(module):
    """`aio.open_graph` is defined as `aopen_graph`, and its overloads would be shown under that name."""
    for name in map(str, module.exports or ()):
        if module[name].is_function:
            for overload in module[name].overloads or ():
                overload.name = name


def as_method(cls, attribute):
    """The method that `name = Base._name` or `name = maker(Base._name)` gives, or None for any other attribute."""
    value, maker = attribute.value, None
    if isinstance(value, griffe.ExprCall) and value.function.canonical_name in MAKERS:
        value, maker = value.arguments[0], value.function.canonical_name
    if not isinstance(value, griffe.ExprName | griffe.ExprAttribute):
        return None
    try:
        operation = cls.modules_collection[value.canonical_path]
    except KeyError:
        return None
    if not operation.is_function:
        return None
    returns, labels = operation.returns, set(operation.labels)
    if maker:
        awaited, wrapper = MAKERS[maker]
        returns = returns.slice if wrapper is None else griffe.ExprSubscript(griffe.ExprName(wrapper), returns.slice)
        labels = {"async"} if awaited else set()
    method = griffe.Function(
        attribute.name,
        parameters=griffe.Parameters(*map(copy.copy, operation.parameters)),
        returns=returns,
        docstring=operation.docstring and griffe.Docstring(operation.docstring.value),
        lineno=attribute.lineno,
        endlineno=attribute.endlineno,
    )
    method.labels = labels
    return method


def borrowed_docstring(cls, name):
    """That of the method's blocking twin (`prune` for `aprune`), or else of the method that it overrides."""
    if name.startswith("_"):
        return None
    twin = cls.members.get(name[1:]) if name.startswith("a") else None
    for source in [twin, *(base.members.get(name) for base in cls.mro())]:
        if source is not None and source.docstring:
            return griffe.Docstring(source.docstring.value)
    return None
