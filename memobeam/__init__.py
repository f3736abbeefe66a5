"""Keep labels, extractions and embeddings level with your documents, and pay for each once."""
