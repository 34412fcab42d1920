package textfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/config/textfile"
)

func TestAManifestIsOneObjectOfItsKind(t *testing.T) {
	const plain = "apiVersion: example.com/v1beta1\nkind: Plan\nowner: Zoë\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	for name, tc := range map[string]struct{ content, refusal string }{
		"plain":             {content: plain},
		"UTF-16":            {content: utf16},
		"JSON with a mark":  {content: "\ufeff{\n\t\"apiVersion\": \"example.com/v1\",\n\t\"kind\": \"Plan\", \"owner\": \"Zoë\"}"},
		"between markers":   {content: "# note\r\n---\r\n" + plain + "---\r\n# end\r\n"},
		"two objects":       {plain + "---\n" + plain, `more after a "---"`},
		"a stray marker":    {plain + "---\npassword: hunter2\n", `more after a "---"`},
		"empty":             {"", "apiVersion example.com/v1 and kind Plan"},
		"another kind":      {strings.Replace(plain, "Plan", "PLAN", 1), "kind Plan"},
		"a file of secrets": {"hunter2,ann,1\n", "kind Plan"},
		"a tab":             {plain + "steps:\n\t- one\n", "line 5"},
	} {
		path := filepath.Join(t.TempDir(), "plan.yaml")
		if err := os.WriteFile(path, []byte(tc.content), 0o600); err != nil {
			t.Fatal(err)
		}
		text, err := textfile.ReadManifest(path, schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Plan"})
		if tc.refusal == "" && !strings.Contains(string(text), "Zoë") {
			t.Errorf("%s: got %q, %v", name, text, err)
		}
		if tc.refusal != "" && (err == nil || !strings.Contains(err.Error(), tc.refusal) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s: got %v, want %q and nothing of the content", name, err, tc.refusal)
		}
	}
}
