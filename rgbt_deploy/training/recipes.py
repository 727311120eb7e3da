"""Recipes: YAML files of settings. Those in models/ are known by name."""

from importlib import metadata
from pathlib import Path
from typing import Any

from rgbt_deploy.data.text import read_yaml
from rgbt_deploy.errors import InputError
from rgbt_deploy.files import PathLike

RECIPE_VERSION = 1
_MAX_BASES = 8


def shipped_recipes() -> dict[str, Path]:
    """From the checkout, or from where a wheel installed them."""
    checkout = Path(__file__).parents[2]
    if (checkout / "setup.cfg").exists():
        files = list(checkout.glob("models/*.yaml"))
    else:
        found = metadata.distributions(name="rgbt-deploy")
        files = [
            Path(file.locate()) for package in found for file in package.files or () if file.match("models/*.yaml")
        ]
    return {file.stem: file for file in sorted(files)}


def read_recipe(recipe: PathLike, _depth: int = 0) -> dict[str, Any]:
    """A recipe's settings, on top of those of the recipe that its `base` names."""
    from rgbt_deploy.training.checking import checked

    path = Path(recipe)
    if not path.is_file():
        if str(recipe) not in (shipped := shipped_recipes()):
            raise InputError(f"There is no recipe {str(recipe)!r}. Pass a YAML file, or one of: {', '.join(shipped)}.")
        path = shipped[str(recipe)]
    content = read_yaml(path, InputError)
    base = content.pop("base", "")
    try:
        if content.pop("version", str(RECIPE_VERSION)) != str(RECIPE_VERSION):
            raise InputError(f"This release reads recipes of version {RECIPE_VERSION}. Upgrade rgbt-deploy.")
        if not isinstance(base, str) or _depth > _MAX_BASES:
            raise InputError("base must name one other recipe, and not lead back to this one.")
        own = checked(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not base:
        return own
    return read_recipe(path.parent / base if (path.parent / base).is_file() else base, _depth + 1) | own
