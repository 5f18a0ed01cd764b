"""The scikit-learn estimator protocol. scikit-learn is imported only inside hooks that it calls itself."""

import dataclasses
import functools
import inspect
import sys
from typing import Any, Self

_METADATA = {
    "fit": ("sample_weight", "coef_init", "intercept_init", "callback"),
    "partial_fit": ("classes", "sample_weight"),
    "score": ("sample_weight",),
}


@dataclasses.dataclass(eq=False, repr=False)
class SklearnProtocol:
    """For a dataclass whose fields are the estimator's parameters."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters, by name. With `deep`, also those of a subclass's inner estimators."""
        params = {name: getattr(self, name) for name in self._constructor_defaults()}
        for name, value in list(params.items()):
            if deep and hasattr(type(value), "get_params"):
                params |= {f"{name}__{inner}": setting for inner, setting in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Sets parameters. Their values are checked when they are next used."""
        known = self._constructor_defaults()
        for key in params:
            name, is_nested, _ = key.partition("__")
            if name not in known or (is_nested and not hasattr(params.get(name, getattr(self, name)), "set_params")):
                raise ValueError(f"Invalid parameter {key!r} for {type(self).__name__}, which has {', '.join(known)}")
        # An inner estimator is replaced before its own parameters are set.
        for key in sorted(params, key=len):
            name, is_nested, inner = key.partition("__")
            if is_nested:
                getattr(self, name).set_params(**{inner: params[key]})
            else:
                setattr(self, name, params[key])
        return self

    @classmethod
    @functools.lru_cache(maxsize=32)
    def _constructor_defaults(cls) -> dict[str, Any]:
        """What the constructor takes by name. One with `**kwargs` is taken to pass them on to its parent's."""
        defaults: dict[str, Any] = {}
        for constructor in (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)):
            _, *parameters = inspect.signature(constructor).parameters.values()
            for parameter in parameters:
                if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    defaults.setdefault(parameter.name, parameter.default)
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                break
        return defaults

    def _own_params(self) -> dict[str, Any]:
        """The parameters that gdrs defines, whatever a subclass's constructor adds or leaves out."""
        own: Any = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("gdrs."))
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(own)}

    def __repr__(self) -> str:
        defaults = self._constructor_defaults()
        values = ((name, repr(getattr(self, name, default)), repr(default)) for name, default in defaults.items())
        return (
            f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value, usual in values if value != usual)})"
        )

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        is_classifier = hasattr(self, "predict_proba")
        return Tags(
            estimator_type="classifier" if is_classifier else "regressor",
            target_tags=TargetTags(required=True, multi_output=not is_classifier),
            classifier_tags=ClassifierTags() if is_classifier else None,
            regressor_tags=None if is_classifier else RegressorTags(),
            input_tags=InputTags(sparse=True, allow_nan=getattr(self, "missing", None) == "learn"),
        )

    def get_metadata_routing(self) -> Any:
        """Which metadata, such as `sample_weight`, a scikit-learn meta-estimator should pass on."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        # `clone` carries this attribute over.
        if "_metadata_request" in vars(self):
            return get_routing_for_object(vars(self)["_metadata_request"])
        request = MetadataRequest(owner=type(self).__name__)
        for method, names in _METADATA.items():
            for name in names:
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Asks a meta-estimator for metadata in `fit`, as in `set_fit_request(sample_weight=True)`."""
        return self._request("fit", aliases)

    def set_partial_fit_request(self, **aliases: bool | str | None) -> Self:
        """Asks a meta-estimator for metadata in `partial_fit`."""
        return self._request("partial_fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Asks a meta-estimator for metadata in `score`."""
        return self._request("score", aliases)

    def _request(self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        sklearn = sys.modules.get("sklearn")
        if sklearn is None or not sklearn.get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request would have no effect, because metadata routing is off: "
                "call sklearn.set_config(enable_metadata_routing=True) first"
            )
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in _METADATA[method]:
                raise TypeError(f"{method} takes no metadata named {name!r}, only {', '.join(_METADATA[method])}")
            getattr(request, method).add_request(param=name, alias=alias)
        vars(self)["_metadata_request"] = request
        return self
