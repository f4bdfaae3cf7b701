"""What users write today to answer in a request: FastAPI and scikit-learn, under uvicorn.

    python http_peer.py PORT TRAINING_FILE

It is written the quick way, with no thread pool and no response model, and it learns nothing while it serves.
"""

import json
import sys
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

port, training_file = sys.argv[1:]
events = [json.loads(line) for line in Path(training_file).read_text().splitlines()]
vectoriser = CountVectorizer()
model = MultinomialNB().fit(vectoriser.fit_transform([e["text"] for e in events]), [e["label"] for e in events])
classes, app = model.classes_.tolist(), FastAPI()


class Query(BaseModel):
    id: int
    text: str


@app.post("/predict")
async def predict(query: Query):
    probabilities = model.predict_proba(vectoriser.transform([query.text]))[0]
    best = {classes[at]: float(probabilities[at]) for at in np.argsort(-probabilities)[:5]}
    label, probability = next(iter(best.items()))
    return JSONResponse({"id": query.id, "label": label, "probability": probability, "probabilities": best})


uvicorn.run(app, port=int(port), access_log=False, loop="uvloop", http="httptools")
