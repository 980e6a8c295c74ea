"""sentence-transformers' ONNX back end, running in jm. It needs sentence-transformers[onnx]."""

import jm.onnx
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(
    "Xenova/all-MiniLM-L6-v2", backend="onnx", device="cpu", model_kwargs={"file_name": "onnx/model.onnx"}
)
runner = model[0].auto_model
runner.session = jm.onnx.InferenceSession(runner.path)  # which drops the CPU's copy of the weights

sentences = ["A cat sleeps on the sofa.", "The kitten is napping.", "Interest rates rose again."]
embeddings = model.encode(sentences)
for sentence, score in zip(sentences, model.similarity(embeddings[0], embeddings)[0], strict=True):
    print(f"{score:.3f}  {sentence}")
