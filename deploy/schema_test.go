package deploy

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/config"
)

// schema is the part of JSON Schema that the chart uses.
type schema struct {
	Type       []string          `json:"type,omitempty"`
	Enum       []*string         `json:"enum,omitempty"`
	Pattern    string            `json:"pattern,omitempty"`
	Minimum    *int              `json:"minimum,omitempty"`
	Maximum    *int              `json:"maximum,omitempty"`
	Items      *schema           `json:"items,omitempty"`
	Properties map[string]schema `json:"properties,omitempty"`
	Additional *bool             `json:"additionalProperties,omitempty"`
}

func only(properties map[string]schema) schema {
	return schema{Type: []string{"object", "null"}, Properties: properties, Additional: new(false)}
}

// durationPattern takes nothing that the daemon would refuse: no day, no sign, and nothing shorter than a millisecond.
const durationPattern = `0|(\d{1,8}ms|\d{1,8}(\.\d{1,3})?[sm]|\d{1,6}(\.\d{1,3})?h)+`

// duration takes a number only if it is zero, as any other lacks its unit.
func duration(pattern string, otherTypes ...string) schema {
	kinds := append([]string{"string", "integer", "null"}, otherTypes...)
	return schema{Type: kinds, Pattern: "^(" + pattern + ")$", Minimum: new(0), Maximum: new(0)}
}

// keysOf describes the keys of the configuration. It leaves other values than durations to install, which can say what it expects.
func keysOf(t reflect.Type) schema {
	switch t {
	case reflect.TypeFor[time.Duration]():
		return duration(durationPattern)
	// Helm makes false of off.
	case reflect.TypeFor[config.LastCall]():
		return duration(durationPattern+"|off", "boolean")
	}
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
		"requestPolicy":   boolean,
		"autoReboot": only(map[string]schema{
			"enabled": boolean, "schedule": text, "timeZone": text, "startWithin": duration(durationPattern), "selector": text,
			"maxUnavailable": {Type: []string{"string", "integer", "null"}, Pattern: `^([1-9]\d*|(100|[1-9]\d?)%)$`, Minimum: new(1)},
			"noOutage":       boolean, "args": list, "tolerations": list, "resources": object,
		}),
		"rbac":           only(map[string]schema{"create": boolean}),
		"podMonitor":     only(map[string]schema{"enabled": boolean, "port": of("integer"), "labels": object}),
		"prometheusRule": only(map[string]schema{"enabled": boolean, "labels": object}),
		"updateStrategy": object, "readinessPeriodSeconds": of("integer"), "podLabels": object, "podAnnotations": object,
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

func TestTheChartTakesTheDurationsThatTheDaemonDoes(t *testing.T) {
	taken := regexp.MustCompile(duration(durationPattern).Pattern).MatchString
	for _, text := range strings.Fields("0 0s 90s 1h30m 1.5h 500ms 720h 25 soon 1d -5s 5M 1h30 500us 0.0001s 9999999h") {
		_, err := config.Parse([]byte("volumeTimeout: "+text), config.Detected{})
		if taken(text) != (err == nil) {
			t.Errorf("%s: the chart takes it: %t, and the daemon says %v", text, taken(text), err)
		}
	}
}
