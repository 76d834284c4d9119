package grammar

// typed reads the keywords that bear on one of a schema's types. The others allow all its values.
func (r *reader) typed(name string, s *value, p place) (_ *rule, err error) {
	switch name {
	case "null":
		return &rule{kind: literalKind, literals: []string{"null"}}, nil
	case "boolean":
		return &rule{kind: literalKind, literals: []string{"false", "true"}}, nil
	case "string":
		return sized(stringKind, s, p, "minLength", "maxLength")
	case "integer", "number":
		n, err := readNumbers(s, p, name == "integer")
		return &rule{kind: numberKind, numbers: n}, err
	}
	p.nesting++
	if p.nesting > maxNesting {
		return nil, p.errorf("objects and arrays may be nested at most %d deep", maxNesting)
	}
	if name == "array" {
		return r.array(s, p)
	}
	return r.object(s, p)
}

// sized returns a rule whose length is bounded by the two named keywords.
func sized(k kind, s *value, p place, least, most string) (*rule, error) {
	keywords := [...]string{least, most}
	limits := [...]int32{0, unlimited}
	for i, keyword := range keywords {
		if v := s.members[keyword]; v != nil {
			n := v.number()
			if n == nil || !n.IsInt() || n.Sign() < 0 || n.Num().BitLen() > 31 {
				return nil, p.at(keyword).errorf("%s must be a whole number from 0 to %d", keyword, unlimited)
			}
			limits[i] = int32(n.Num().Int64())
		}
	}
	if limits[0] > limits[1] {
		return nil, p.errorf("%s is above %s, which allows no value", least, most)
	}
	return &rule{kind: k, least: limits[0], most: limits[1]}, nil
}

func (r *reader) array(s *value, p place) (*rule, error) {
	array, err := sized(arrayKind, s, p, "minItems", "maxItems")
	if err != nil {
		return nil, err
	}
	if array.counted() {
		p.counted++
		if p.counted > maxCounted {
			return nil, p.errorf("arrays with minItems or maxItems may be nested at most %d deep", maxCounted)
		}
	}
	if s.members["items"] == nil {
		return nil, p.errorf("an array of any values is not supported: give it items")
	}
	item, err := r.rule(s.members["items"], p.at("items"))
	array.parts = []*rule{item}
	return array, err
}

func (r *reader) object(s *value, p place) (*rule, error) {
	properties := s.members["properties"]
	others := s.members["additionalProperties"]
	switch {
	case others != nil && others.kind != 't' && others.kind != 'f':
		return nil, p.at("additionalProperties").errorf("additionalProperties is supported only as true or false: " +
			"for a dictionary, use an array of objects with a key and a value")
	case properties == nil || properties.kind != '{':
		return nil, p.errorf("an object with any keys is not supported: give it properties")
	}
	object := &rule{kind: objectKind}
	fields := map[string]*rule{}
	for _, name := range properties.keys {
		if err := r.spend(p, 0, len(name)); err != nil {
			return nil, err
		}
		field, err := r.rule(properties.members[name], p.at("properties").at(name))
		if err != nil {
			return nil, err
		}
		field.name = name
		fields[name] = field
		object.parts = append(object.parts, field)
	}
	required := s.members["required"]
	p = p.at("required")
	if required == nil {
		return object, nil
	}
	if required.kind != '[' {
		return nil, p.errorf("required must be a list of names")
	}
	for _, name := range required.items {
		if name.kind != '"' || fields[name.text] == nil {
			return nil, p.errorf("required names %.80q, which is not among the properties", name.text)
		}
		fields[name.text].required = true
	}
	return object, r.spend(p, 0, required.size)
}
