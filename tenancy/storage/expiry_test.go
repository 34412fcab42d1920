package storage_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

func TestAValueExpiresEvenIfItsMetadataChanges(t *testing.T) {
	t.Parallel()
	data, err := storage.Open(t.Context(), testetcd.Start(t), storage.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer data.Close()
	value, err := (&corev1.Event{Reason: "Happened"}).Marshal()
	if err != nil {
		t.Fatal(err)
	}
	key := storage.TableOf[*corev1.Event]("", "events").Key("home", "default", "event")
	expired := make(chan struct{})
	data.Observe(storage.AllKeys, func(changes []*storage.Change) {
		for _, change := range changes {
			if change.New == nil && change.Old.Key == key {
				close(expired)
			}
		}
	})

	if _, err := data.Do(t.Context(), func(txn *storage.Txn) error { return txn.Put(key, value, 3*time.Second) }); err != nil {
		t.Fatal(err)
	}
	_, err = data.Do(t.Context(), func(txn *storage.Txn) error {
		if record := txn.Get(key); record != nil {
			return txn.PutMetadata(record, metav1.ObjectMeta{Name: "event"})
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	select {
	case <-expired:
	case <-time.After(time.Minute):
		t.Fatal("the event is still there")
	}
}
