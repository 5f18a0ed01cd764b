"""The scikit-learn estimator protocol. scikit-learn is imported only inside hooks that it calls itself."""

import dataclasses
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
        """The parameters, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Sets parameters. Their values are checked when they are next used."""
        known = self.get_params()
        for name in params.keys() - known.keys():
            raise ValueError(f"Invalid parameter {name!r} for {type(self).__name__}, which has {', '.join(known)}")
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        values = (
            (field.name, repr(getattr(self, field.name)), repr(field.default)) for field in dataclasses.fields(self)
        )
        return (
            f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value, usual in values if value != usual)})"
        )

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        is_classifier = hasattr(self, "predict_proba")
        return Tags(
            estimator_type="classifier" if is_classifier else "regressor",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if is_classifier else None,
            regressor_tags=None if is_classifier else RegressorTags(),
            input_tags=InputTags(sparse=True),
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
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in _METADATA[method]:
                raise TypeError(f"{method} takes no metadata named {name!r}, only {', '.join(_METADATA[method])}")
            getattr(request, method).add_request(param=name, alias=alias)
        vars(self)["_metadata_request"] = request
        return self
