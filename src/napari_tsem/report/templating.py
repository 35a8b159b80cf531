"""Renders the pages in `templates/`. All text is escaped."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_template(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def _format_short(value: float) -> str:
    """Three significant digits, but no exponent for large intensities."""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _format_fixed(value: float | None, decimals: int = 1) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


_ENVIRONMENT = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals["version"] = version("napari-tsem")
_ENVIRONMENT.filters |= {"short": _format_short, "fixed": _format_fixed}
