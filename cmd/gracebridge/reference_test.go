package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"testing"
)

var update = flag.Bool("update", false, "write docs/commands.md")

func TestCommandReferenceIsCurrent(t *testing.T) {
	root := newApp().rootCommand()
	text := "# Commands\n\n<!-- Generated: go test ./cmd/gracebridge -run Reference -update -->\n\n" +
		"The exit status is 0 on success, 1 on a failure or a failed check, and 2 on wrong usage.\n" +
		"`gracebridge completion SHELL` prints a completion script. Every command takes these flags:\n\n" +
		"```\n" + root.PersistentFlags().FlagUsages() + "```\n"
	for _, command := range root.Commands() {
		if command.Hidden {
			continue
		}
		if command.Example == "" {
			t.Errorf("%s has no example", command.Name())
		}
		description := command.Long
		if description == "" {
			description = command.Short + "."
		}
		text += fmt.Sprintf("\n## %s\n\n```\n%s\n\nExample:\n%s\n", command.Use, description, command.Example)
		if flags := command.LocalNonPersistentFlags().FlagUsages(); flags != "" {
			text += "\nFlags:\n" + flags
		}
		text += "```\n"
	}

	const path = "../../docs/commands.md"
	if *update {
		check(t, os.WriteFile(path, []byte(text), 0o644))
	}
	if current, _ := os.ReadFile(path); string(current) != text {
		t.Errorf("%s is out of date; run this test with -update", path)
	}
}

func TestTheManualsPhasesAreValid(t *testing.T) {
	f := newFixture(t)
	f.runtime(containerdSocket)
	text, err := os.ReadFile("../../docs/configuration.md")
	check(t, err)
	examples := regexp.MustCompile("```yaml\n([^`]*phases:[^`]*)```").FindAllSubmatch(text, -1)
	if len(examples) == 0 {
		t.Error("found no example")
	}
	for _, example := range examples {
		f.write(configPath, string(example[1]))
		f.expect(0, "No pods are running", "plan")
	}
}
