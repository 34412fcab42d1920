package backup

import (
	"strings"
	"testing"

	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testetcd"
)

// thenDo is a phase after which something happens.
type thenDo func()

func (thenDo) Add(int) error { return nil }

func (do thenDo) Finish() error { do(); return nil }

func TestAWriteToTheSourceDuringTheCheckIsNoticed(t *testing.T) {
	kept, event := storage.Secrets.Key("root", "default", "kept"), storage.Events.Key("root", "default", "old")
	for name, tc := range map[string]struct {
		late    backend.Write
		noticed bool
	}{
		"a creation":           {backend.Write{Key: kept + "-late", Value: []byte("new")}, true},
		"a deletion":           {backend.Write{Key: kept}, true},
		"an event that lapses": {backend.Write{Key: event}, false},
	} {
		t.Run(name, func(t *testing.T) {
			source := testetcd.Start(t)
			write := func(writes ...backend.Write) {
				if _, err := source.Commit(t.Context(), backend.Transaction{Writes: writes}); err != nil {
					t.Fatal(err)
				}
			}
			write(backend.Write{Key: storage.FormatKey, Value: []byte("1")}, backend.Write{Key: kept, Value: []byte("a")}, backend.Write{Key: event, Value: []byte("b")})
			m := migration{target: testetcd.Start(t), begin: func(phase string, _ int) Progress {
				return thenDo(func() {
					if phase == "checking" {
						write(tc.late)
					}
				})
			}}
			if err := m.openSource(t.Context(), source); err != nil {
				t.Fatal(err)
			}
			if err := m.run(t.Context()); (err != nil) != tc.noticed || tc.noticed && !strings.Contains(err.Error(), tc.late.Key) {
				t.Errorf("the migration ended with %v", err)
			}
		})
	}
}
