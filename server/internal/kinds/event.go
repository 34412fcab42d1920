package kinds

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// events describes Events, which the core group and events.k8s.io both serve.
func events() *registry.Kind[*corev1.Event] {
	newer := registry.Converted(eventsv1.SchemeGroupVersion, &eventsv1.EventList{}, toCoreEvent, fromCoreEvent)
	newer.ShortNames = []string{"ev"}
	newer.Fields = map[string]string{"reason": "reason", "type": "type", "reportingController": "reportingComponent"}
	for label := range eventFields(&corev1.Event{}) {
		if part, ok := strings.CutPrefix(label, "involvedObject."); ok {
			newer.Fields["regarding."+part] = label
		}
	}
	return &registry.Kind[*corev1.Event]{
		Resource:       corev1.SchemeGroupVersion.WithResource("events"),
		List:           &corev1.EventList{},
		Namespaced:     true,
		ShortNames:     []string{"ev"},
		Equivalents:    []registry.Equivalent{newer},
		CreateOnUpdate: true,
		BareFinalizers: true,
		TTL:            storage.EventTTL,
		ValidName:      pathSegmentName, // an event is named after its object, which may be a role
		Validate:       validateEvent,
		Fields:         eventFields,
		OwnColumns:     true,
		Columns:        eventColumns,
	}
}

func toCoreEvent(e *eventsv1.Event) (*corev1.Event, error) {
	event := &corev1.Event{
		ObjectMeta: e.ObjectMeta, InvolvedObject: e.Regarding, Related: e.Related, Reason: e.Reason, Message: e.Note, Type: e.Type, Action: e.Action,
		EventTime: e.EventTime, ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Source: e.DeprecatedSource, FirstTimestamp: e.DeprecatedFirstTimestamp, LastTimestamp: e.DeprecatedLastTimestamp, Count: e.DeprecatedCount,
	}
	event.Series = (*corev1.EventSeries)(e.Series)
	return event, nil
}

func fromCoreEvent(e *corev1.Event) (*eventsv1.Event, error) {
	event := &eventsv1.Event{
		ObjectMeta: e.ObjectMeta, Regarding: e.InvolvedObject, Related: e.Related, Reason: e.Reason, Note: e.Message, Type: e.Type, Action: e.Action,
		EventTime: e.EventTime, ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		DeprecatedSource: e.Source, DeprecatedFirstTimestamp: e.FirstTimestamp, DeprecatedLastTimestamp: e.LastTimestamp, DeprecatedCount: e.Count,
	}
	event.Series = (*eventsv1.EventSeries)(e.Series)
	return event, nil
}

func eventFields(e *corev1.Event) fields.Set {
	about := e.InvolvedObject
	return fields.Set{
		"involvedObject.apiVersion": about.APIVersion, "involvedObject.kind": about.Kind, "involvedObject.namespace": about.Namespace,
		"involvedObject.name": about.Name, "involvedObject.uid": string(about.UID), "involvedObject.resourceVersion": about.ResourceVersion,
		"involvedObject.fieldPath": about.FieldPath, "reason": e.Reason, "type": e.Type,
		"reportingComponent": e.ReportingController, "source": cmp.Or(e.Source.Component, e.ReportingController),
	}
}

func validateEvent(ctx context.Context, e, old *corev1.Event) field.ErrorList {
	var errs field.ErrorList
	about, timed := e.InvolvedObject.Namespace, !e.EventTime.IsZero()
	homeless := about == "" && e.Namespace != metav1.NamespaceDefault && (!timed || e.Namespace != metav1.NamespaceSystem)
	if homeless || about != "" && about != e.Namespace && !timed {
		errs = append(errs, field.Invalid(field.NewPath("involvedObject", "namespace"), about, "does not match the event's namespace"))
	}
	if timed {
		controller := field.NewPath("reportingComponent")
		errs = slices.Concat(errs, validate.Complaints(controller, e.ReportingController, content.IsLabelKey(e.ReportingController)),
			shortText("reportingInstance", e.ReportingInstance), shortText("action", e.Action), shortText("reason", e.Reason))
		if limit := 1024; len(e.Message) > limit {
			errs = append(errs, field.TooLong(field.NewPath("message"), "", limit))
		}
	}
	if info, _ := request.RequestInfoFrom(ctx); info.APIGroup == eventsv1.GroupName {
		errs = append(errs, validateNewerEvent(e, old)...)
	}
	return errs
}

func shortText(name, text string) field.ErrorList {
	if limit := 128; len(text) > limit {
		return field.ErrorList{field.TooLong(field.NewPath(name), "", limit)}
	}
	return validate.Required(field.NewPath(name), text)
}

// validateNewerEvent has the rules that only events.k8s.io applies.
func validateNewerEvent(e, old *corev1.Event) field.ErrorList {
	var errs field.ErrorList
	if old == nil || !slices.Equal(e.Finalizers, old.Finalizers) {
		errs = registry.ValidateFinalizers(e)
	}
	if e.Series != nil && (old == nil || !equality.Semantic.DeepEqual(e.Series, old.Series)) {
		if e.Series.Count < 2 {
			errs = append(errs, field.Invalid(field.NewPath("series", "count"), e.Series.Count, "must be at least 2"))
		}
		if e.Series.LastObservedTime.IsZero() {
			errs = append(errs, field.Required(field.NewPath("series", "lastObservedTime"), ""))
		}
	}
	if old != nil {
		// Clients send times with more precision than is stored.
		at := func(e *corev1.Event) int64 { return e.EventTime.UnixMicro() }
		return slices.Concat(errs, validate.Unchanged(field.NewPath("eventTime"), at(e), at(old)), keepsDeprecatedFields(e, old),
			validate.Unchanged(field.NewPath("regarding"), e.InvolvedObject, old.InvolvedObject), validate.Unchanged(field.NewPath("related"), e.Related, old.Related),
			validate.Unchanged(field.NewPath("reason"), e.Reason, old.Reason), validate.Unchanged(field.NewPath("note"), e.Message, old.Message),
			validate.Unchanged(field.NewPath("type"), e.Type, old.Type), validate.Unchanged(field.NewPath("action"), e.Action, old.Action),
			validate.Unchanged(field.NewPath("reportingController"), e.ReportingController, old.ReportingController),
			validate.Unchanged(field.NewPath("reportingInstance"), e.ReportingInstance, old.ReportingInstance))
	}
	if e.EventTime.IsZero() {
		errs = append(errs, field.Required(field.NewPath("eventTime"), ""))
	}
	return slices.Concat(errs, keepsDeprecatedFields(e, &corev1.Event{}),
		validate.OneOf(field.NewPath("type"), e.Type, corev1.EventTypeNormal, corev1.EventTypeWarning),
		validate.Complaints(field.NewPath("metadata", "name"), e.Name, validation.IsDNS1123Subdomain(e.Name)))
}

func keepsDeprecatedFields(e, old *corev1.Event) field.ErrorList {
	var errs field.ErrorList
	keep := func(name string, kept bool) {
		if !kept {
			errs = append(errs, field.Forbidden(field.NewPath(name), "can be written only through the core group"))
		}
	}
	keep("deprecatedCount", e.Count == old.Count)
	keep("deprecatedSource", e.Source == old.Source)
	keep("deprecatedFirstTimestamp", e.FirstTimestamp.Equal(&old.FirstTimestamp))
	keep("deprecatedLastTimestamp", e.LastTimestamp.Equal(&old.LastTimestamp))
	return errs
}

func since(times ...time.Time) string {
	return metatable.ConvertToHumanReadableDateType(metav1.NewTime(cmp.Or(times...)))
}

func series(e *corev1.Event) corev1.EventSeries { return *cmp.Or(e.Series, &corev1.EventSeries{}) }

var eventColumns = []registry.Column[*corev1.Event]{
	{Name: "Last Seen", Text: func(e *corev1.Event) string {
		return since(series(e).LastObservedTime.Time, e.LastTimestamp.Time, e.FirstTimestamp.Time, e.EventTime.Time)
	}},
	{Name: "Type", Text: func(e *corev1.Event) string { return e.Type }},
	{Name: "Reason", Text: func(e *corev1.Event) string { return e.Reason }},
	{Name: "Object", Text: func(e *corev1.Event) string {
		return strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name
	}},
	{Name: "Source", Wide: true, Text: func(e *corev1.Event) string { return orNone(cmp.Or(e.Source.Component, e.ReportingController)) }},
	{Name: "Message", Text: func(e *corev1.Event) string { return strings.TrimSpace(e.Message) }},
	{Name: "First Seen", Wide: true, Text: func(e *corev1.Event) string { return since(e.FirstTimestamp.Time, e.EventTime.Time) }},
	{Name: "Count", Wide: true, Count: func(e *corev1.Event) int { return int(cmp.Or(series(e).Count, e.Count, 1)) }},
	{Name: "Name", Wide: true, Text: (*corev1.Event).GetName},
}
