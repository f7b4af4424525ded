system: Keep your answers short.
