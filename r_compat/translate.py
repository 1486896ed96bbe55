"""Translate a model's terms into inputs for `mgcv.R`, so that mgcv builds its own bases.

R receives the value of each expression, such as `log(x)`, under a generated name. Each term gets
its own copies, so that it can have its own knots.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multipen import GAM
from multipen.arrays import Floats
from multipen.design.smooth_spec import RANDOM_EFFECT_BASIS, Margin
from multipen.design.term import Term
from r_compat.common import get_response_columns, split_matrix_columns

MGCV_BASES = ("tp", "cr", "cc", "ps", RANDOM_EFFECT_BASIS)


@dataclass
class Translation:
    """A model, as the data and settings of `mgcv.R`."""

    data: dict[str, Any]
    model: dict[str, Any] = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)
    """The smooth and ridge terms, in the order in which R reports their edf."""
    term_notes: dict[str, str] = field(default_factory=dict)
    """By term label, a note on any part of the term that mgcv did not build independently."""

    def generate_name(self, label: str) -> str:
        """Return a unique, valid R identifier derived from `label`."""
        stem = re.sub(r"^[^A-Za-z]+", "", re.sub(r"[^A-Za-z0-9]+", "_", label))[:30].strip("_")
        return f"{stem or 'v'}_{len(self.model.get('variables', [])) + 1}"

    def add_variable(self, label: str, values: Any, level_count: int = 0) -> str:
        """Add a variable, and return its name in R."""
        name = self.generate_name(label)
        self.model.setdefault("variables", []).append(name)
        self.model[f"{name}.levels"] = level_count
        if values.ndim == 2:
            self.data |= split_matrix_columns(name, values)
        else:
            self.data[name] = values + 1 if level_count else values
        return name


def is_mgcv_smooth(term: Term) -> bool:
    """Return whether `term` is a smooth whose marginal bases all exist in mgcv."""
    return term.smooth_spec is not None and all(
        m.basis in MGCV_BASES for m in term.smooth_spec.margins
    )


def translate_model(model: GAM, lambdas: Floats, for_fitting: bool = True) -> Translation:
    """Translate the terms. A penalty whose lambda is zero is omitted.

    If `for_fitting` is false, mgcv builds every smooth that it supports, to compute `S.scale`.
    """
    dataset, levels = model.prepared.dataset, model.prepared.preprocessor.levels
    design, translation = dataset.design, Translation(get_response_columns(dataset))
    parametric = [term for term in design.terms if term.kind == "parametric"]
    keys = dict.fromkeys(key for term in parametric for key in term.columns.keys)
    names = {
        key: translation.add_variable(key, dataset.variables[key], len(levels.get(key, ())))
        for key in keys
    }
    keys_by_term = [dict.fromkeys(term.columns.keys) for term in parametric if term.columns.keys]
    translation.model["intercept"] = len(keys_by_term) < len(parametric)
    translation.model["parametric_terms"] = len(keys_by_term)
    for number, term_keys in enumerate(keys_by_term, 1):
        translation.model[f"parametric.{number}"] = [names[key] for key in term_keys]

    translation.model |= {
        "terms": [],
        "has_constant": design.constant_coefficients.any(),
        "select": model.inputs.select,
    }
    lambda_index = {label: index for index, label in enumerate(design.lambda_labels)}
    zero_labels = {label for label, index in lambda_index.items() if lambdas[index] == 0}
    for term in design.terms[len(parametric) :]:
        indices = [lambda_index[p.label] for p in term.penalties if p.label not in zero_labels]
        diagonals = design.penalty_diagonals[indices, design.slices[term.label]]
        if is_mgcv_smooth(term) and (
            not for_fitting or _can_build_in_mgcv(model, term, zero_labels)
        ):
            name = _add_smooth(translation, model, term, zero_labels)
        else:
            name = _add_matrix(translation, model, term, diagonals)
        translation.model[f"{name}.lambda"] = [index + 1 for index in indices]
        translation.model[f"{name}.null"] = int((~diagonals.any(axis=0)).sum())
        translation.model["terms"].append(name)
        translation.terms.append(term)
    return translation


def _can_build_in_mgcv(model: GAM, term: Term, zero_labels: set[str]) -> bool:
    """Return whether mgcv would build an identical term from the term's variables alone.

    mgcv would not apply nesting constraints, and would pool the covariates of an `id=` once per
    level of `by`. `fx=` can represent a zero lambda only if no other penalty depends on it.
    """
    assert term.smooth_spec
    shared_id, linked = term.smooth_spec.shared_id, [term]
    if shared_id is not None:
        terms = model.prepared.dataset.design.terms
        linked = [
            other
            for other in terms
            if other.smooth_spec and other.smooth_spec.shared_id == shared_id
        ]
    for other in linked:
        assert other.smooth_spec
        has_zero = any(penalty.label in zero_labels for penalty in other.penalties)
        if other.smooth_spec.is_nested or (has_zero and model.inputs.select):
            return False
        if shared_id is not None and (has_zero or other.smooth_spec.level is not None):
            return False
    return True


def _add_matrix(translation: Translation, model: GAM, term: Term, diagonals: Floats) -> str:
    """Add a term as a model matrix with `paraPen` penalties, and return its name in R."""
    dataset = model.prepared.dataset
    matrix = np.empty((dataset.row_count, term.columns.width), order="F")
    term.columns.fill(dataset.variables, dataset.all_rows, matrix)
    # mgcv treats small penalty entries as zero, so move their scale into the columns.
    scales = np.where(diagonals.any(axis=0), diagonals.sum(axis=0), 1)
    name = translation.add_variable(term.label, matrix / np.sqrt(scales))
    translation.model[f"{name}.shift"] = term.shift / np.sqrt(scales)
    translation.model |= {
        f"{name}.penalty.{j}": diagonal / scales for j, diagonal in enumerate(diagonals, 1)
    }
    translation.term_notes[term.label] = "sent through paraPen: basis not independently checked"
    return name


def _add_smooth(translation: Translation, model: GAM, term: Term, zero_labels: set[str]) -> str:
    """Add the arguments of a smooth's `s`, `te` or `ti` call, and return its name in R."""
    spec, variables = term.smooth_spec, model.prepared.dataset.variables
    assert spec
    name, margins = f"smooth_{translation.generate_name(term.label)}", spec.margins
    is_active = [penalty.label not in zero_labels for penalty in term.penalties]
    active_flags = iter(is_active)
    settings: dict[str, Any] = {
        "function": spec.function,
        "covariates": [
            v for margin in margins for v in _add_margin(translation, model, term, margin)
        ],
        "basis": [margin.basis for margin in margins],
        "k": [margin.k or -1 for margin in margins],
        "d": [len(margin.keys) for margin in margins],
        "fx": [not (margin.is_penalized and next(active_flags)) for margin in margins],
        "mc": [margin.is_centered for margin in margins],
        "np": spec.uses_point_values,
        "units": [
            unit for unit, active in zip(spec.penalty_units, is_active, strict=True) if active
        ],
    }
    settings |= {f"m.{j}": m.traits.orders for j, m in enumerate(margins, 1) if m.traits}
    if spec.by is not None and spec.level is None:
        settings["by"] = translation.add_variable(spec.by, variables[spec.by].reshape(-1))
    elif spec.by is not None:  # an ordered factor in R, which yields this level's smooth only
        settings["by"] = translation.add_variable(
            spec.by, (variables[spec.by] == spec.level) * 1, 2
        )
    if spec.shared_id is not None:
        shared_ids = [
            other.smooth_spec and other.smooth_spec.shared_id
            for other in (*translation.terms, term)
        ]
        settings["id"] = shared_ids.index(spec.shared_id) + 1
    translation.model |= {f"{name}.{key}": value for key, value in settings.items()}
    return name


def _add_margin(translation: Translation, model: GAM, term: Term, margin: Margin) -> list[str]:
    """Add a margin's covariates, with the user's knots. Otherwise mgcv chooses the knots."""
    assert term.smooth_spec
    names, user_knots = [], model.inputs.knots
    for j, key in enumerate(margin.keys):
        values = model.prepared.dataset.variables[key].reshape(-1)
        names.append(
            translation.add_variable(
                key, values, len(model.prepared.preprocessor.levels.get(key, ()))
            )
        )
        if margin.knots is None:
            continue
        if key in user_knots and margin.basis != "tp":
            translation.model[f"{names[-1]}.knots"] = np.unique(user_knots[key])
        elif (
            key in user_knots
            or margin.is_thinned
            or (term.smooth_spec.shared_id is not None and user_knots)
        ):
            translation.model[f"{names[-1]}.knots"] = margin.knots.reshape(len(margin.knots), -1)[
                :, j
            ]
    if margin.is_thinned:
        translation.term_notes[term.label] = (
            "mgcv built this basis on our knots, where it would have sampled its own"
        )
    return names
