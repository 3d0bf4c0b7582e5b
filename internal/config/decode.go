package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-viper/mapstructure/v2"
	"go.yaml.in/yaml/v3"

	"gracebridge/grace"
	"gracebridge/internal/safefile"
)

const maxListLength = 256

// Parse reads the content of a configuration file, for a node with these detected settings.
func Parse(content []byte, detected Detected) (Config, error) {
	c := Default()
	// The default phases depend on another key, so complete fills them in.
	c.Detected, c.Phases = detected, nil
	err := decode(content, &c)
	if err != nil && !IsFlaw(err) {
		return c, err
	}
	if incomplete := c.complete(); incomplete != nil {
		// A rule may be empty only because a tag has taken its selector.
		return c, errors.New(cmp.Or(err, incomplete).Error())
	}
	return c, err
}

// decode sets the fields of target that the YAML names. It goes through
// mapstructure because the YAML library's own errors name Go types and no key.
func decode[T Config | Detected](content []byte, target *T) error {
	root, err := onlyDocument(content)
	if root == nil {
		return err
	}
	lines := keyLines{byKey: map[string]int{}, text: strings.Split(strings.TrimPrefix(string(content), "\ufeff"), "\n")}
	var values any
	if err := cmp.Or(lines.read(root, ""), safefile.CheckYAML(root)); err != nil {
		return err
	}
	if err := root.Decode(&values); err != nil {
		return err
	}
	var keys mapstructure.Metadata
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{
		Result: target, Metadata: &keys, TagName: "yaml", SquashTagOption: "inline", IgnoreUntaggedFields: true, DecodeHook: parseValue,
		MatchName: func(key, field string) bool { return key == field },
	})
	if err == nil {
		err = decoder.Decode(values)
	}
	if bad, ok := errors.AsType[*mapstructure.DecodeError](err); ok {
		return lines.errorAt(bad.Name(), bad.Unwrap())
	}
	if err == nil && len(keys.Unused) > 0 {
		unknown := slices.Min(keys.Unused)
		expected := siblings(unknown, append(keys.Keys, keys.Unset...))
		return fmt.Errorf("line %d: %.64q: unknown key, expected one of %s", lines.byKey[unknown], HideURLs(unknown), expected)
	}
	return cmp.Or(err, Flaw(lines.tagged))
}

// onlyDocument returns nil, and no error, for a file that says nothing.
func onlyDocument(content []byte) (root *yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil && bytes.ContainsAny(content, "\t\u00a0"):
			return nil, fmt.Errorf("%w; expected plain spaces, and the file has a tab or a no-break space", err)
		case err != nil && bytes.Contains(content, []byte(": !")):
			return nil, fmt.Errorf("%w; %w", err, errTag)
		case err != nil:
			return nil, err
		case document.Content[0].Tag == "!!null":
		case root != nil:
			return nil, fmt.Errorf("line %d: expected one YAML document, got a second", document.Content[0].Line)
		default:
			root = document.Content[0]
		}
	}
}

// keyLines knows the line in the file of a key such as phases[1].name.
type keyLines struct {
	byKey map[string]int
	text  []string
	// tagged is the error for the first value that has a tag.
	tagged error
}

// read notes the line of each key below node. It also marks each value as text, so
// that a name such as 1.10 is not taken for a number.
func (l *keyLines) read(node *yaml.Node, key string) error {
	if _, seen := l.byKey[key]; !seen {
		l.byKey[key] = node.Line
	}
	if l.tagged == nil && isTagged(node, l.text) {
		l.tagged = l.errorAt(key, errTag)
	}
	if node.Kind == yaml.MappingNode {
		nestDottedKeys(node)
	}
	switch {
	case node.Kind == yaml.ScalarNode && node.Tag != "!!null":
		node.Tag = "!!str"
	case node.Kind == yaml.SequenceNode && len(node.Content) > maxListLength:
		return l.errorAt(key, fmt.Errorf("expected at most %d entries", maxListLength))
	case len(key) > 256:
		return fmt.Errorf("line %d: %.64q: unknown key", node.Line, HideURLs(key))
	}
	if err := checkKeys(node); err != nil {
		return err
	}
	for i, child := range node.Content {
		childKey := fmt.Sprintf("%s[%d]", key, i)
		if node.Kind == yaml.MappingNode {
			// The content of a mapping alternates between keys and values.
			childKey = strings.TrimPrefix(key+"."+node.Content[i-i%2].Value, ".")
		} else if child.Tag == "!!null" {
			return fmt.Errorf("line %d: %s: expected a value", child.Line, childKey)
		}
		if err := l.read(child, childKey); err != nil {
			return err
		}
	}
	return nil
}

// checkKeys refuses what the libraries would not survive: mapstructure panics at a key that is
// not text, and the YAML library makes an error for each pair of keys that are the same.
func checkKeys(node *yaml.Node) error {
	lines := map[string]int{}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		key := node.Content[i]
		if key.Kind != yaml.ScalarNode || key.Tag == "!!null" {
			return fmt.Errorf("line %d: expected a name as the key", key.Line)
		}
		if first, repeated := lines[key.Value]; repeated {
			return fmt.Errorf("line %d: mapping key %.64q already defined at line %d", key.Line, HideURLs(key.Value), first)
		}
		lines[key.Value] = key.Line
	}
	return nil
}

func (l *keyLines) errorAt(key string, err error) error {
	if key != "" {
		err = fmt.Errorf("%s: %w", key, err)
	}
	// A key that is reached through an alias has no line of its own.
	if line, known := l.byKey[key]; known {
		err = fmt.Errorf("line %d: %w", line, err)
	}
	return err
}

// siblings lists the known keys that have the same parent as key.
func siblings(key string, known []string) string {
	parent := key[:strings.LastIndex(key, ".")+1]
	var names []string
	for _, other := range known {
		if name, ok := strings.CutPrefix(other, parent); ok && name != "" && !strings.ContainsAny(name, ".[") {
			names = append(names, name)
		}
	}
	if len(names) == 0 && parent != "" {
		return siblings(strings.TrimSuffix(parent, "."), known)
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

// parseValue turns what the file has at a key into the type of that key's field.
func parseValue(from, to reflect.Value) (any, error) {
	expected := func(kind reflect.Kind, what string) (any, error) {
		if from.Kind() != kind {
			return nil, errors.New("expected " + what)
		}
		return from.Interface(), nil
	}
	switch to.Kind() {
	case reflect.Pointer:
		return from.Interface(), nil
	case reflect.Struct:
		return expected(reflect.Map, `"key: value" lines`)
	case reflect.Slice:
		// A list in the file replaces the default one, and is not laid over it.
		to.SetZero()
		return expected(reflect.Slice, "a list")
	}
	if _, err := expected(reflect.String, "a single value"); err != nil {
		return nil, err
	}
	value, err := parseText(from.String(), to.Addr().Interface())
	if err != nil && to.Type() == reflect.TypeFor[SecretURL]() {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w, got %.64q", err, from.String())
	}
	return value, nil
}

// parseText takes a pointer to a field, and returns a value for that field.
func parseText(text string, field any) (any, error) {
	switch field := field.(type) {
	case setter:
		return field, field.Set(text)
	case *time.Duration:
		return parseDuration(text)
	case *grace.Unit:
		return parseUnit(text)
	case *bool:
		if (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).Decode(field) != nil {
			return nil, errors.New("expected true or false")
		}
		return *field, nil
	case *int, *int32:
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return nil, errors.New("expected a whole number")
		}
		return n, nil
	default:
		return text, nil
	}
}
