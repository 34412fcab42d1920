package compat

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// installed returns the program that an environment variable names.
func installed(t *testing.T, variable string) string {
	t.Helper()
	program := os.Getenv(variable)
	if program == "" {
		t.Fatalf("%s names no program: run `make test-compat`, which installs one", variable)
	}
	return program
}

// runInstalled runs such a program to its end, and returns both its streams as one.
func runInstalled(t *testing.T, variable string, environment []string, args ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testserver.Timeout)
	defer cancel()
	command := exec.CommandContext(ctx, installed(t, variable), args...)
	command.Env = environment
	output, err := command.CombinedOutput()
	return string(output), err
}

// expectOutput looks for each phrase in output, whatever space stands between its words.
func expectOutput(t *testing.T, output string, phrases ...string) {
	t.Helper()
	words := strings.Join(strings.Fields(output), " ")
	for _, phrase := range phrases {
		if !strings.Contains(words, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, output)
		}
	}
}
