package gguf

import "cmp"

// rope makes rope_parameters from the metadata and the tensors of factors. truncate is YaRN's
// setting for a file that has none.
func (c settings) rope(headSize int64, truncate bool) object {
	p := object{"rope_theta": c.float("rope.freq_base", 10000)}
	rotary := c.optional("rope.dimension_count", headSize)
	if rotary != headSize {
		p["partial_rotary_factor"] = float64(rotary) / float64(headSize)
	}
	factor := cmp.Or(c.float("rope.scaling.factor", 0), c.float("rope.scale_linear", 0), 1)
	kind := cmp.Or(c.string(c.prefix+"rope.scaling.type"), "linear")
	if kind == "none" || kind == "linear" && factor == 1 {
		kind = "default"
	}
	trained := c.optional("rope.scaling.original_context_length", c.size("context_length"))
	gain := c.float("rope.scaling.attn_factor", 1)
	divided := c.rows(ropeDivisors) > 0
	long := c.rows(ropeLong)+c.rows(ropeShort) > 0
	switch {
	case long && !divided && (kind == "default" || kind == "longrope"):
		kind = "longrope"
		p["original_max_position_embeddings"] = trained
		p["attention_factor"] = gain
		p["short_factor"] = c.factors(ropeShort, rotary/2)
		p["long_factor"] = c.factors(ropeLong, rotary/2)
	case long || divided && kind != "default":
		c.refuse("%.40q RoPE scaling together with tensors of RoPE factors", kind)
	case gain != 1:
		c.refuse("%srope.scaling.attn_factor without LongRoPE", c.prefix)
	case divided:
		kind = "divisors"
		p["divisors"] = c.factors(ropeDivisors, rotary/2)
	case kind == "linear":
		p["factor"] = factor
	case kind == "yarn":
		p["factor"] = factor
		p["original_max_position_embeddings"] = trained
		c.yarn(p, truncate)
	case kind != "default":
		c.refuse("%.40q RoPE scaling", kind)
	}
	p["rope_type"] = kind
	return p
}

func (c settings) yarn(p object, truncate bool) {
	const prefix = "rope.scaling.yarn_"
	keys := map[string]string{"attention_factor": "attn_factor", "beta_fast": "beta_fast", "beta_slow": "beta_slow"}
	for name, key := range keys {
		if v := c.float(prefix+key, 0); v > 0 {
			p[name] = v
		}
	}
	p["truncate"] = get(c.metadata, c.prefix+prefix+"truncate", truncate)
	if c.float(prefix+"ext_factor", 1) != 1 || c.float(prefix+"log_multiplier", 0) != 0 {
		c.refuse("YaRN with an ext_factor or a log_multiplier")
	}
}

// factors reads a tensor with one number for each pair that RoPE turns.
func (c settings) factors(name string, pairs int64) []float32 {
	const most = 1 << 12
	t, _ := c.tensor(name)
	if t.Type != "F32" || t.Bytes/4 != pairs || pairs > most {
		c.fail("tensor %q must be %d F32 values, at most %d, and is %s%v", name, pairs, most, t.Type, t.Shape)
		return nil
	}
	in := c.shards[t.File].cursor(t.Offset, t.Bytes)
	values := make([]float32, pairs)
	for i := range values {
		values[i] = in.float32()
		if !(values[i] > 0) {
			in.fail("tensor %q holds %v, and a RoPE factor must be positive", name, values[i])
		}
	}
	c.err = cmp.Or(c.err, in.err)
	return values
}
