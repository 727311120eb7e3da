"""From the classes that a user asks for to those of the model that drafts."""

from collections.abc import Iterable, Sequence
from itertools import chain

from rgbt_deploy.data.classes import match_classes
from rgbt_deploy.errors import InputError
from rgbt_deploy.labelling.folder import UNSURE
from rgbt_deploy.tasks.selection import Classes, class_ids

# COCO calls vans and pickups trucks. Left as background, they and buses would teach a model to overlook vehicles.
_ALSO_CARS = ("truck", "bus")


def _items(classes: Classes, known: Sequence[str], earlier: Sequence[str]) -> list[int | str]:
    if classes is not None:
        return list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
    if earlier:
        return [found for found in match_classes(earlier, known) if found is not None]
    return [index for index, name in enumerate(known) if name != UNSURE]


def class_groups(classes: Classes, known: Sequence[str], earlier: Sequence[str]) -> dict[str, list[int]]:
    """The dataset's classes, each with its ids among the model's `known` ones.

    An item is a name, an id, or like "vehicle=car+truck". The default is the `earlier` names, or else all.
    """
    groups: dict[str, list[int]] = {}
    stated = set()
    for item in _items(classes, known, earlier):
        if isinstance(item, str) and "=" in item and item not in known:
            name, _, members = item.partition("=")
            groups[name] = list(class_ids(members.split("+"), known))
            stated.add(name)
        else:
            groups |= {known[index]: [index] for index in class_ids(item, known)}
    used = list(chain(*groups.values()))
    if not groups or len(set(used)) < len(used) or {UNSURE, ""} & groups.keys():
        raise InputError(
            f"classes gives {', '.join(groups) or 'no class of this model'}. Name each of the model's classes once at "
            f"most, like person vehicle=car+truck, and call none {UNSURE}."
        )
    if "car" in groups.keys() - stated:
        groups["car"] += [index for index, name in enumerate(known) if name in _ALSO_CARS and index not in used]
    return groups
