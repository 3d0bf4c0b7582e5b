package config

import (
	"errors"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// flaw is the error for a setting that can never work. The configuration that comes with it is whole, and can be used.
type flaw struct{ error }

// Flaw marks an error as one that install refuses, and that costs the daemon and a drain none of the file's other settings.
func Flaw(err error) error {
	if err == nil {
		return nil
	}
	return flaw{err}
}

// IsFlaw reports whether the error is from Flaw.
func IsFlaw(err error) bool { return errors.As(err, new(flaw)) }

var errTag = errors.New(`expected quotes around a value that begins with "!", as YAML takes that for a tag`)

// isTagged looks at the file's text too, because the library drops a "!" that a space follows.
func isTagged(node *yaml.Node, lines []string) bool {
	if node.Kind != yaml.ScalarNode || node.Style&yaml.TaggedStyle != 0 {
		return node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!")
	}
	if node.Line < 1 || node.Line > len(lines) {
		return false
	}
	line := []rune(lines[node.Line-1])
	return node.Column <= len(line) && line[node.Column-1] == '!'
}

var isDotted = regexp.MustCompile(`^\w+(\.\w+){1,2}$`).MatchString

// nestDottedKeys reads "logging.level: debug", as the manual spells that key, as "level: debug" below "logging".
func nestDottedKeys(mapping *yaml.Node) {
	var pairs []*yaml.Node
	parents := map[string]*yaml.Node{}
	for i := 0; i < len(mapping.Content); i += 2 {
		if key, value := mapping.Content[i], mapping.Content[i+1]; value.Kind == yaml.MappingNode {
			parents[key.Value] = value
		}
	}
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		if !isDotted(key.Value) {
			pairs = append(pairs, key, value)
			continue
		}
		head, rest := *key, *key
		head.Value, rest.Value, _ = strings.Cut(key.Value, ".")
		if parents[head.Value] == nil {
			parents[head.Value] = &yaml.Node{Kind: yaml.MappingNode, Line: key.Line}
			pairs = append(pairs, &head, parents[head.Value])
		}
		parents[head.Value].Content = append(parents[head.Value].Content, &rest, value)
	}
	mapping.Content = pairs
}
