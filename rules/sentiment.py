"""A text classifier in float32 and int8. The reviews that gate it are model-written and model-labelled."""

from modelmake import Metric, Size, export, package, quantize

checkpoint = "hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english"
data = "models/reviews.csv"

full = export("sentiment", model=checkpoint, samples=data, gates=[Metric("accuracy", data, at_least=0.9)])
int8 = quantize("sentiment-int8", full, gates=[Metric("accuracy", data, max_drop=0.02), Size(at_most="30%")])
package("sentiment-web", [full, int8], format="transformers.js")
