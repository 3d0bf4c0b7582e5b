package install

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"gracebridge/internal/config"
)

// editedConfig returns options.NewConfig with the settings that flags have given. If they change the node's own file, it returns that.
func (in *Installer) editedConfig(options Options) (edited []byte, err error) {
	edited, content := options.NewConfig, options.NewConfig
	if content == nil {
		if content, err = (config.File{Paths: in.Paths}).Content(); err != nil {
			return nil, err
		}
	}
	c, err := config.Parse(content, in.Config.Detected)
	if err != nil {
		return edited, nil //nolint:nilerr // The install reports a file that is bad.
	}
	if on := options.RemoteControl; on != nil && *on != c.RemoteControl {
		edited, err = withSetting(content, &yaml.Node{Kind: yaml.ScalarNode, Value: strconv.FormatBool(*on)}, "remoteControl")
		content = edited
	}
	if url := options.NotifyURL; url != nil && *url != c.Notify.URL && err == nil {
		quoted := &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(*url)}
		edited, err = withSetting(content, quoted, "notify", "url")
	}
	return edited, err
}

// withSetting keeps the file's other settings and its comments.
func withSetting(content []byte, value *yaml.Node, path ...string) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		return nil, err
	}
	var text bytes.Buffer
	// The library drops the comments of a file that has nothing else.
	if len(document.Content) == 0 {
		document = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{}}}
		if len(content) > 0 {
			fmt.Fprintf(&text, "%s\n", bytes.TrimSpace(content))
		}
	}
	at, dotted := document.Content[0], strings.Join(path, ".")
	if slices.ContainsFunc(at.Content, func(key *yaml.Node) bool { return key.Value == dotted }) {
		path = []string{dotted}
	}
	for _, key := range path {
		if at.Kind != yaml.MappingNode {
			*at = yaml.Node{Kind: yaml.MappingNode, HeadComment: at.HeadComment}
		}
		pairs := slices.Collect(slices.Chunk(at.Content, 2))
		i := slices.IndexFunc(pairs, func(pair []*yaml.Node) bool { return pair[0].Value == key })
		if i < 0 {
			i, at.Content = len(pairs), append(at.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, new(yaml.Node))
		}
		at = at.Content[2*i+1]
	}
	value.LineComment = at.LineComment
	*at = *value
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(&document)
	return text.Bytes(), err
}
