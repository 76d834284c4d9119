package gguf

import (
	"strconv"

	"github.com/sluice/sluice/internal/layout"
)

// documents lists the files that transformers would save for the tokenizer.
func (v *vocabulary) documents() []document {
	files := []document{{layout.Tokenizer, v.writeTokenizer}, {"tokenizer_config.json", v.writeConfig}}
	if v.template.length > 0 {
		files = append(files, document{"chat_template.jinja", func(w *writer) {
			c := v.file.cursor(v.template.offset, v.template.length)
			w.buf = c.bytes(v.template.length)
			w.check(c.err)
		}})
	}
	if len(v.moreEnds) > 0 {
		files = append(files, jsonDocument(layout.EndTokens, object{"eos_token_id": v.moreEnds}))
	}
	return files
}

func (v *vocabulary) writeTokenizer(w *writer) {
	w.open(object{
		"version": "1.0", "normalizer": v.normalizer, "pre_tokenizer": v.preTokenizer,
		"post_processor": v.postProcessor(), "decoder": v.decoder,
	})
	w.text(`,"added_tokens":[`)
	v.writeTokens(w, token.added, func(t token) {
		entry := v.describe(t)
		entry["id"] = t.id
		w.json(entry)
	})
	w.text(`],"model":`)
	model := object{"type": "BPE", "ignore_merges": v.wholeWords, "byte_fallback": v.pieces}
	if unk, ok := v.named["unk_token"]; ok && v.pieces {
		model["unk_token"] = string(unk.text)
		model["fuse_unk"] = true
	}
	w.open(model)
	w.text(`,"vocab":{`)
	v.writeTokens(w, func(token) bool { return true }, func(t token) {
		w.quote(t.text)
		w.buf = strconv.AppendInt(append(w.buf, ':'), t.id, 10)
	})
	w.text(`},"merges":[`)
	if v.scored {
		v.writePieceMerges(w)
	} else {
		merges := v.file.items(v.merges)
		for left := v.merges.count; left > 0 && w.item(); left-- {
			w.quote(merges.string(maxTokenBytes))
			w.check(merges.err)
		}
	}
	w.text(`]}}`)
}

func (v *vocabulary) writeConfig(w *writer) {
	config := object{"tokenizer_class": "PreTrainedTokenizerFast"}
	for _, name := range tokenNames {
		config[name] = nil // Otherwise a tokenizer class would add its own.
		if t, ok := v.named[name]; ok {
			config[name] = string(t.text)
		}
	}
	w.open(config)
	w.text(`,"added_tokens_decoder":{`)
	v.writeTokens(w, token.added, func(t token) {
		w.buf = append(strconv.AppendQuote(w.buf, strconv.FormatInt(t.id, 10)), ':')
		w.json(v.describe(t))
	})
	w.text(`}}`)
}

func (v *vocabulary) writeTokens(w *writer, wanted func(token) bool, write func(token)) {
	w.check(v.each(func(t token) bool {
		if wanted(t) && w.item() {
			write(t)
		}
		return w.err == nil
	}))
}

func (v *vocabulary) describe(t token) object {
	return object{
		"content": string(t.text), "special": t.kind != userDefined, "rstrip": v.trimsAfter != nil && v.trimsAfter(t),
		"lstrip": false, "normalized": false, "single_word": false,
	}
}

func (v *vocabulary) postProcessor() object {
	defined := object{}
	special := func(add bool, name string) []object {
		if !add {
			return nil
		}
		t := v.named[name]
		defined[string(t.text)] = object{"id": string(t.text), "ids": []int64{t.id}, "tokens": []string{string(t.text)}}
		return []object{{"SpecialToken": object{"id": string(t.text), "type_id": 0}}}
	}
	around := func(text string) []object {
		items := append(special(v.addBOS, "bos_token"), object{"Sequence": object{"id": text, "type_id": 0}})
		return append(items, special(v.addEOS, "eos_token")...)
	}
	return object{
		"type":           "TemplateProcessing",
		"single":         around("A"),
		"pair":           append(around("A"), around("B")...),
		"special_tokens": defined,
	}
}
