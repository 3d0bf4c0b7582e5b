package deploy

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"gracebridge/internal/config"
)

// schema is the part of JSON Schema that the chart uses.
type schema struct {
	Type       []string          `json:"type,omitempty"`
	Enum       []*string         `json:"enum,omitempty"`
	Items      *schema           `json:"items,omitempty"`
	Properties map[string]schema `json:"properties,omitempty"`
	Additional *bool             `json:"additionalProperties,omitempty"`
}

func only(properties map[string]schema) schema {
	return schema{Type: []string{"object", "null"}, Properties: properties, Additional: new(false)}
}

// keysOf describes the keys of the configuration. It leaves their values to install, which can say what it expects.
func keysOf(t reflect.Type) schema {
	if t.Kind() == reflect.Slice {
		return schema{Type: []string{"array", "null"}, Items: new(keysOf(t.Elem()))}
	}
	if t.Kind() != reflect.Struct {
		return schema{}
	}
	properties := map[string]schema{}
	for field := range t.Fields() {
		key, option, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch inner := keysOf(field.Type); {
		case option == "inline":
			maps.Copy(properties, inner.Properties)
		case key != "":
			properties[key] = inner
			for below, value := range inner.Properties {
				properties[key+"."+below] = value
			}
		}
	}
	return only(properties)
}

func valuesSchema() schema {
	of := func(kind string) schema { return schema{Type: []string{kind, "null"}} }
	text, boolean, object, list := of("string"), of("boolean"), of("object"), of("array")
	return only(map[string]schema{
		"image": text, "imagePullSecrets": list, "binDir": text, "uninstall": boolean,
		"mode":                   {Enum: []*string{nil, new("auto"), new("proxy"), new("runc"), new("hook")}},
		"replaceKubeletShutdown": boolean, "remoteControl": boolean, "config": keysOf(reflect.TypeFor[config.Config]()),
		"notifyURLSecret": only(map[string]schema{"name": text, "key": text}),
		"rbac":            only(map[string]schema{"create": boolean}),
		"podMonitor":      only(map[string]schema{"enabled": boolean, "port": of("integer"), "labels": object}),
		"prometheusRule":  only(map[string]schema{"enabled": boolean, "labels": object}),
		"updateStrategy":  object, "readinessPeriodSeconds": of("integer"), "podLabels": object, "podAnnotations": object,
		"nodeSelector": object, "affinity": object, "tolerations": list, "priorityClassName": text, "resources": object,
		// Helm gives the first to every subchart, and a parent chart's condition usually names the second.
		"global": object, "enabled": boolean,
	})
}

func TestTheChartsGeneratedFilesAreCurrent(t *testing.T) {
	values, err := json.MarshalIndent(valuesSchema(), "", "  ")
	alerts, alertsErr := os.ReadFile("prometheus/alerts.yaml")
	if err != nil || alertsErr != nil {
		t.Fatal(err, alertsErr)
	}
	requireCurrent(t, "helm/gracebridge/values.schema.json", append(values, '\n'))
	requireCurrent(t, "helm/gracebridge/files/alerts.yaml", alerts)
}

func TestTheChangelogBeginsWithTheVersion(t *testing.T) {
	first := func(path, pattern string) string {
		text, _ := os.ReadFile(path)
		return append(regexp.MustCompile(pattern).FindStringSubmatch(string(text)), "", path)[1]
	}
	if stated, logged := first("helm/gracebridge/Chart.yaml", `(?m)^version: &version (\S+)$`), first("../CHANGELOG.md", `(?m)^## (\d\S+)`); stated != logged {
		t.Errorf("the chart has the version %q, and the changelog's latest is %q", stated, logged)
	}
}
