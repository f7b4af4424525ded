{
 "dataset": {
  "path": "items.jsonl",
  "id": "id",
  "input": "question",
  "target": "answer"
 },
 "vary": [
  "system"
 ],
 "model": {
  "name": "openai/scripted",
  "base_url": "http://model.invalid/v1",
  "max_tokens": 20,
  "price": {
   "input": 1,
   "output": 2
  }
 },
 "scorers": [
  "numeric"
 ],
 "tools": [
  "note"
 ],
 "principal": "researcher",
 "limits": {
  "usd": 1,
  "concurrency": 1
 }
}