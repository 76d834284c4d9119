package gguf

// poolings has sentence-transformers' names for the values of pooling_type.
var poolings = map[int64]string{1: "mean", 2: "cls", 3: "lasttoken"}

// embedder lists sentence-transformers' files for a model that has a pooling. The
// converter drops the Normalize module, and llama.cpp normalises every embedding.
func (m *metadata) embedder(a *architecture) ([]document, error) {
	key := a.name + ".pooling_type"
	number := get[int64](m, key, 0)
	if number == 0 {
		return nil, m.err
	}
	if poolings[number] == "" {
		m.refuse("%s %d", key, number)
	}
	const models = "sentence_transformers.models."
	return []document{
		jsonDocument("modules.json", []object{
			{"path": "", "type": models + "Transformer"},
			{"path": "1_Pooling", "type": models + "Pooling"},
			{"path": "2_Normalize", "type": models + "Normalize"},
		}),
		jsonDocument("1_Pooling/config.json", object{"pooling_mode": poolings[number]}),
	}, m.err
}
