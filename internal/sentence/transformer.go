package sentence

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/layout"
)

// hubSettings are replaced by the library as it loads a model.
var hubSettings = []string{"subfolder", "token", "cache_dir", "revision", "local_files_only", "trust_remote_code"}

// partsPatterns is how the library tells that a template takes a content as a list of parts.
var partsPatterns = []string{"content[0]", ".type", "'type'", `"type"`, "message.content["}

// readTransformer reads the settings of the module that tokenizes a text and runs the model.
func (m *Model) readTransformer(s Source, k kind) (err error) {
	c := new(settings)
	for i, name := range layout.TransformerConfigs {
		if !m.saved || len(c.left) > 0 || i > 0 && s.Legacy {
			break
		}
		c, err = s.readSettings(name)
		if err != nil {
			return err
		}
	}
	length := typed[float64](c, "max_seq_length")
	m.Input.Lower = typed[bool](c, "do_lower_case")
	if s.Legacy {
		m.MaxLength, err = s.maxLength(length)
		return err
	}
	c.allow("transformer_task", k.task)
	c.allow("module_output_name", k.feature)
	c.ignore("unpad_inputs", "backend", "cache_dir")
	if err := m.readModalities(s, k, c.object("modality_config")); err != nil {
		return err
	}

	// These choose how the weights are held and multiplied, which is for --precision to say.
	model := c.object("model_args", "model_kwargs")
	model.ignore(hubSettings...)
	model.ignore("dtype", "torch_dtype", "attn_implementation", "device_map", "low_cpu_mem_usage", "use_safetensors")

	config := c.object("config_args", "config_kwargs")
	config.ignore(hubSettings...)
	config.ignore("dtype", "torch_dtype", "use_cache")
	for key := range config.left {
		config.allow(key, plain(s.Config[key]))
	}

	tokenizer := c.object("tokenizer_args", "processor_kwargs")
	tokenizer.ignore(hubSettings...)
	tokenizer.ignore("use_fast", "padding_side")
	m.Input.TruncationSide, _ = tokenizer.allow("truncation_side", "left", "right").(string)
	length = cmp.Or(typed[float64](tokenizer, "model_max_length"), length)

	length = cmp.Or(m.readProcessing(c.object("processing_kwargs")), length)
	m.MaxLength, err = s.maxLength(length)
	return cmp.Or(err, c.finish())
}

// plain gives a value of config.json the types that those of settings have.
func plain(value any) (same any) {
	text, _ := json.Marshal(value) // It was read from JSON.
	_ = json.Unmarshal(text, &same)
	return same
}

// readModalities finds whether a text goes through the chat template. Without
// the library's own files it does, if there is one.
func (m *Model) readModalities(s Source, k kind, c *settings) error {
	c.ignore("image", "audio", "video", "image+text", "audio+text", "text+video")
	text, message := c.object("text"), c.object("message")
	for _, way := range []*settings{text, message} {
		way.allow("method", "forward")
		way.allow("method_output_name", k.output)
	}
	if m.saved && message.left == nil {
		return nil
	}
	template, err := chat.ReadSource(s.Files)
	if !m.saved && errors.Is(err, chat.ErrNoTemplate) {
		return nil
	}
	m.Input.Chat = true
	switch message.allow("format", "flat", "structured", "auto") {
	case "flat":
	case "structured":
		m.Input.Parts = true
	default:
		inTemplate := func(pattern string) bool { return strings.Contains(template.Text, pattern) }
		m.Input.Parts = template.Listed || slices.ContainsFunc(partsPatterns, inTemplate)
	}
	return err
}

// readProcessing reads the arguments with which the tokenizer is called, and returns their max_length or 0.
func (m *Model) readProcessing(c *settings) float64 {
	c.ignore("image", "audio", "video")
	lengthIn := func(call *settings) float64 {
		call.allow("truncation", true, "longest_first")
		call.allow("padding", true, false, "longest")
		call.ignore("return_tensors", "padding_side", "pad_to_multiple_of")
		return typed[float64](call, "max_length")
	}
	text, common := c.object("text"), c.object("common")
	if !m.Input.Chat {
		c.ignore("chat_template")
		text.allow("add_special_tokens", true)
		common.allow("add_special_tokens", true)
		return cmp.Or(lengthIn(common), lengthIn(text))
	}
	template := c.object("chat_template")
	length := cmp.Or(lengthIn(template), lengthIn(text), lengthIn(common))
	m.Input.LosesSuffix = template.allow("restore_suffix", true, false) == false
	// The rest are the template's variables, except those that apply_chat_template takes for itself.
	variables := map[string]any{"add_generation_prompt": false}
	own := []string{
		"truncation", "padding", "max_length", "restore_suffix", "tokenizer_kwargs", "sanitize_control_tokens",
	}
	for key := range template.left {
		if !slices.Contains(own, key) {
			variables[key] = template.take(key)
		}
	}
	m.Input.TemplateArgs, _ = json.Marshal(variables) // They were read from JSON.
	return length
}
