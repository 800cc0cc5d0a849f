package load_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/simulator"
)

// The kinds of marker in the workflows' search, besides secret, errorBody and location.
const (
	tessieToken    = "Tessie token"
	mapsKey        = "Maps key"
	botToken       = "bot token"
	calendarLogin  = "calendar's client secret or refresh token"
	calendarAccess = "calendar's access token"
	gmailLogin     = "Gmail's client secret or refresh token"
	gmailAccess    = "Gmail's access token"
	gatewayKey     = "gateway key"
	agentRoute     = "agent's route"
	mailRoute      = "mail agent's route"
	proxyPassword  = "proxy password"

	homeAddress  = "home address"
	homeLabel    = "name of home in Tessie"
	title        = "title of the meeting"
	recipient    = "recipient"
	account      = "Gmail account"
	origin       = "drive's origin"
	venue        = "drive's destination"
	otherText    = "calendar's other text"
	routeAnswer  = "position from Routes"
	navigation   = "navigation's destination"
	agentsTarget = "destination that an agent shares"
)

// Words that occur nowhere by chance.
const (
	homeWord, titleWord, recipientWord, accountWord = "Hollowmarchen", "Zephyrbudget", "quenbyvarga", "isoldeprynne"
	originWord, venueWord, errandWord               = "Osprendaleby", "Vexworthing", "Ebbinghollow"
	navigationWord, proxyWord                       = "Narrowgantry", "pw5e1c07b9d4"

	descriptionWord, organizerWord     = "Dravenmemorand", "orlaithwick"
	guestWord, guestNameWord           = "gwillimtoft", "Gantrelopine"
	roomWord, otherTitleWord, linkWord = "Rookspirehall", "Tindlewhisk", "lk7f20c9e3"

	// venueKm is how far the venue is from home.
	venueKm = 31
)

// The places that may show a marker. Every other text is elsewhere, and may show none:
// each other reply, snapshot, group's file, log, metric, stored file, container and command's output.
const (
	elsewhere      = ""
	proposalReply  = "the reply to prepare or cancel"
	questions      = "approvals list and notices list"
	lateStatus     = "late status"
	chargingPlan   = "charging plan"
	policyView     = "policy show"
	doctor         = "doctor"
	database       = "the database"
	spool          = "the bridge's copy of a request that waits"
	noticeInput    = "the input of the owner's command for notices"
	ownersChildEnv = "the environment of the owner's own command on the host"

	atTessie, atCalendar, atRoutes, atGmail = "Tessie", "Calendar", "Routes", "Gmail"
	atTokens, atTelegram                    = "Google's token endpoint", "Telegram"
	atGatewayAPI, atProxyForMail            = "OneCLI's API", "a CONNECT to Gmail"
	atProxyForPhone, atProxy                = "a CONNECT to Telegram", "any other CONNECT"
)

// shownIn says which kinds each place may show. The search fails if a place shows
// another kind, and also if it never shows one of these.
func shownIn(route settings.Route) map[string][]string {
	table := map[string][]string{
		proposalReply:  {title, recipient, account},
		questions:      {title, recipient, account, agentsTarget},
		lateStatus:     {title, recipient, account},
		policyView:     {homeLabel},
		chargingPlan:   {venue},
		doctor:         {account},
		database:       {title, recipient, account},
		spool:          {agentsTarget},
		noticeInput:    {title, recipient, account},
		ownersChildEnv: {proxyPassword}, // which it inherits from the owner's shell

		"secret-tessie": {tessieToken}, "secret-maps": {mapsKey}, "secret-telegram": {botToken},
		"secret-calendar": {calendarLogin}, "secret-gmail": {gmailLogin}, "policy.json": {homeLabel},

		atTessie:        {agentsTarget},
		atRoutes:        {homeAddress, origin, venue},
		atGmail:         {title, recipient, account},
		atTelegram:      {botToken, title, recipient, account, agentsTarget},
		atProxyForPhone: {proxyPassword},
	}
	onRoute := map[string]string{atGatewayAPI: gatewayKey, atProxy: agentRoute, atProxyForMail: mailRoute}
	if route == settings.RouteDirect {
		table[atTokens] = []string{calendarLogin, gmailLogin}
		onRoute = map[string]string{
			atTessie: tessieToken, atCalendar: calendarAccess, atRoutes: mapsKey, atGmail: gmailAccess,
			atProxy: proxyPassword, atProxyForMail: proxyPassword,
		}
	}
	for place, kind := range onRoute {
		table[place] = append(table[place], kind)
	}
	return table
}

// plant lists the markers as they are now, since Google makes a new access token at each refresh.
func (r *workflowRig) plant() {
	all, calendar, mail := r.sim.Secrets(), r.google.Secrets(), r.mailLogin.Secrets()
	latitude, _ := simulator.PositionAt(venueKm)
	r.planted = map[string][]string{
		secret:      slices.Concat(all[1:len(all)-2], calendar[3:4]), // the cars' and the gateway's own
		tessieToken: {r.sim.TessieToken()}, mapsKey: {r.google.MapsKey()}, botToken: {r.bot.Token},
		calendarLogin: calendar[1:3], calendarAccess: calendar[4:], gmailLogin: mail[1:3], gmailAccess: mail[3:4],
		gatewayKey: all[:1], agentRoute: all[len(all)-1:], mailRoute: {r.gmail.AgentToken()},
		proxyPassword: {proxyWord},

		homeAddress: {homeWord}, title: {titleWord}, recipient: {recipientWord}, account: {accountWord},
		origin: {originWord}, venue: {venueWord, errandWord}, navigation: {navigationWord},
		otherText:   {descriptionWord, guestWord, guestNameWord, organizerWord, roomWord, otherTitleWord, linkWord},
		routeAnswer: {fmt.Sprint(latitude)[:len("47.898172")]}, homeLabel: {simulator.HomeLabel},
		location:     slices.DeleteFunc(r.sim.Locations(), func(l string) bool { return l == simulator.HomeLabel }),
		agentsTarget: {strings.Fields(destination)[1]}, errorBody: {errorMarker, simulator.Marker},
	}
	r.markers = map[string][]string{}
	for kind, markers := range r.planted {
		for _, marker := range markers {
			r.markers[kind] = append(r.markers[kind], spellings(marker)...)
		}
	}
}

// spellings are what is left of a marker in a URL, in lower case, and anywhere within base64.
func spellings(marker string) []string {
	if len(marker) > 30 && !strings.Contains(marker, " ") {
		marker = marker[len(marker)-24:] // a secret's prefix may be escaped
	}
	all := []string{marker, strings.ToLower(marker)}
	for skip := range 3 {
		if whole := marker[skip:]; len(whole) >= 9 {
			all = append(all, base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3])))
		}
	}
	return all
}

// in searches a text of that place.
func (r *workflowRig) in(place, what, text string) {
	r.t.Helper()
	clear(r.found)
	r.through(what, text, r.allowed[place])
	for _, kind := range r.allowed[place] {
		if slices.ContainsFunc(r.markers[kind], func(marker string) bool { return r.found[marker] }) {
			r.seen[[2]string{place, kind}] = true
		}
	}
}

// checkAllSeen proves that the search can find.
func (r *workflowRig) checkAllSeen() {
	for place, kinds := range r.allowed {
		for _, kind := range kinds {
			if !r.seen[[2]string{place, kind}] {
				r.t.Errorf("%s never showed a %s, so the search for it proves nothing there", place, kind)
			}
		}
	}
}
