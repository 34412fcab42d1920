package workspaceoidc

import (
	"context"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	// reportInterval bounds the writes that a stranger's tokens can cause.
	reportInterval = time.Minute
	// digestAnnotation lets the fault of an entry that its author has just changed show at once.
	digestAnnotation = "authentication.warren.dev/entry"
)

var events = storage.Table[*corev1.Event]{Collection: storage.Events}

// report tells a configuration's author of an issuer's fault. The kind has no status, so that is done in one Event for each entry.
func (i *Issuers) report(ctx context.Context, home logicalcluster.Name, entry *entry, fault error) {
	place := storage.Place{
		Collection: storage.Events, Cluster: home, Namespace: metav1.NamespaceDefault,
		Name: fmt.Sprintf("%.200s.%.16s", entry.configuration.Name, directory.Digest(string(entry.configuration.UID)+entry.Issuer.URL)),
	}
	message := fmt.Sprintf("Issuer %.200s: %v", entry.Issuer.URL, fault)
	_, err := i.Store.Do(ctx, func(txn *storage.Txn) error {
		event, err := events.Get(txn, home, place.Namespace, place.Name)
		now := metav1.Now()
		switch {
		case err != nil:
			return err
		case event == nil && !i.Directory.Takes(txn, place):
			return nil
		case event == nil:
			event = &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: place.Namespace, Name: place.Name}, FirstTimestamp: now}
		case event.Annotations[digestAnnotation] == entry.digest && now.Sub(event.LastTimestamp.Time) < reportInterval:
			return nil
		}
		metav1.SetMetaDataAnnotation(&event.ObjectMeta, digestAnnotation, entry.digest)
		event.InvolvedObject, event.Source.Component, event.LastTimestamp = entry.configuration, "warren", now
		event.Type, event.Reason, event.Message = corev1.EventTypeWarning, "IssuerFailed", message
		event.Count++
		return events.Put(txn, home, event)
	})
	if err != nil {
		i.Directory.LoggerIn(home).V(3).Info("Cannot report an issuer's fault", "fault", message, "err", err)
	}
}
