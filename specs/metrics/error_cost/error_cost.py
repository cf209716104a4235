"""An `evaluate` module to copy. The folder and this file must have the same name."""

import datasets
import evaluate

NEGATIVE = 0


class ErrorCost(evaluate.Metric):
    def _info(self):
        return evaluate.MetricInfo(
            description="The mean cost of errors, where to miss a complaint costs more than a false alarm.",
            citation="",
            features=datasets.Features({"predictions": datasets.Value("int64"), "references": datasets.Value("int64")}),
        )

    def _compute(self, predictions, references, missed_complaint=1):
        wrong = [label for answer, label in zip(predictions, references, strict=True) if answer != label]
        return {"error_cost": sum(missed_complaint if label == NEGATIVE else 1 for label in wrong) / len(references)}
