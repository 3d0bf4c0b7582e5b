package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"gracebridge/grace"
)

const maxListLength = 256

// Parse reads files' contents, each over those before it.
func Parse(layers ...[]byte) (Config, error) {
	c := Default()
	for _, content := range layers {
		if err := c.overlay(content); err != nil {
			return c, err
		}
	}
	return c, c.complete()
}

func (c *Config) overlay(content []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for seen := false; ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && bytes.ContainsAny(content, "\t\u00a0") {
			return fmt.Errorf("%w; expected plain spaces, and the file has a tab or a no-break space", err)
		}
		if err != nil {
			return err
		}
		root := document.Content[0]
		if isNull(root) {
			continue
		}
		if seen {
			return fmt.Errorf("line %d: expected one YAML document, got a second", root.Line)
		}
		seen = true
		if err := decode(root, reflect.ValueOf(c).Elem(), ""); err != nil {
			return err
		}
	}
}

func isNull(node *yaml.Node) bool { return node.Tag == "!!null" }

// decode stands in for the library's own, whose errors name Go types rather
// than the key and what was expected there.
func decode(node *yaml.Node, target reflect.Value, key string) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if isNull(node) {
		return nil
	}
	switch target.Kind() {
	case reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return decode(node, target.Elem(), key)
	case reflect.Struct:
		return decodeMapping(node, target, key)
	case reflect.Slice:
		if node.Kind != yaml.SequenceNode {
			return errorAt(node, key, errors.New("expected a list"))
		}
		// With aliases, a small file could otherwise describe lists of millions.
		if len(node.Content) > maxListLength {
			return errorAt(node, key, fmt.Errorf("expected at most %d entries", maxListLength))
		}
		target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			itemKey := fmt.Sprintf("%s[%d]", key, i)
			if isNull(item) {
				return errorAt(item, itemKey, errors.New("expected a value"))
			}
			if err := decode(item, target.Index(i), itemKey); err != nil {
				return err
			}
		}
		return nil
	default:
		if node.Kind != yaml.ScalarNode {
			return errorAt(node, key, errors.New("expected a single value"))
		}
		if err := decodeScalar(node, target); err != nil {
			return errorAt(node, key, fmt.Errorf("%w, got %.64q", err, node.Value))
		}
		return nil
	}
}

func decodeMapping(node *yaml.Node, target reflect.Value, parent string) error {
	if node.Kind != yaml.MappingNode {
		return errorAt(node, parent, errors.New(`expected "key: value" lines`))
	}
	var known, seen []string
	for field := range target.Type().Fields() {
		known = append(known, field.Tag.Get("yaml"))
	}
	for pair := range slices.Chunk(node.Content, 2) {
		name := pair[0].Value
		key := strings.TrimPrefix(parent+"."+name, ".")
		field := slices.Index(known, name)
		switch {
		case field < 0:
			return errorAt(pair[0], fmt.Sprintf("%.64q", key), fmt.Errorf("unknown key, expected one of %s", strings.Join(known, ", ")))
		case slices.Contains(seen, name):
			return errorAt(pair[0], key, errors.New("expected once, got it twice"))
		}
		seen = append(seen, name)
		if err := decode(pair[1], target.Field(field), key); err != nil {
			return err
		}
	}
	return nil
}

func decodeScalar(node *yaml.Node, target reflect.Value) (err error) {
	switch value := target.Addr().Interface().(type) {
	case setter:
		err = value.Set(node.Value)
	case *time.Duration:
		*value, err = parseDuration(node.Value)
	case *grace.Unit:
		*value, err = parseUnit(node.Value)
	case *string:
		*value = node.Value
	case *bool:
		if node.Decode(value) != nil {
			err = errors.New("expected true or false")
		}
	default:
		n, parseErr := strconv.ParseInt(node.Value, 10, target.Type().Bits())
		if parseErr != nil {
			return errors.New("expected a whole number")
		}
		target.SetInt(n)
	}
	return err
}

func errorAt(node *yaml.Node, key string, err error) error {
	if key == "" {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	return fmt.Errorf("line %d: %s: %w", node.Line, key, err)
}
