"""The frame that every report's page shares."""

import jinja2


def page_template(package: str | None, name: str) -> jinja2.Template:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(own or "") for own in (package, __package__)])
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(name)
