package term

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// WriteYAML prints the fields that WriteJSON does, in the order of their names, as kubectl does.
func WriteYAML[T any](w io.Writer, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var plain any
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	if err := decoder.Decode(&plain); err != nil {
		return err
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(nodeOf(plain)); err != nil {
		return err
	}
	_, err = w.Write(escapeUnprintable(text.Bytes()))
	return err
}

// nodeOf takes decoded JSON. It puts unprintable text between double quotes, as YAML has escapes only there.
func nodeOf(value any) *yaml.Node {
	node := new(yaml.Node)
	switch value := value.(type) {
	case map[string]any:
		node.Kind = yaml.MappingNode
		for _, key := range slices.Sorted(maps.Keys(value)) {
			node.Content = append(node.Content, nodeOf(key), nodeOf(value[key]))
		}
	case []any:
		node.Kind = yaml.SequenceNode
		for _, item := range value {
			node.Content = append(node.Content, nodeOf(item))
		}
	case json.Number:
		node.Kind, node.Value = yaml.ScalarNode, value.String()
	default:
		if text, ok := value.(string); ok && strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
			return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}
		}
		// Text, a truth value and null cannot fail to encode.
		_ = node.Encode(value)
	}
	return node
}
