//! What each help text ends with.

pub const COMMAND: &str = "\
Examples:
  pgpsi describe members -d 'host=db.example.com dbname=crm user=partner'
  pgpsi intersect members leads.csv --output known.csv
  pgpsi join members leads.csv --columns tier --format table
  cut -d , -f 2 leads.csv | pgpsi count members
  pgpsi sum members leads.csv --columns spend
  pgpsi report sales exposures.csv --count --sum spend --by campaign --by region

Exit status: 0 answered, 1 failed, 2 wrong usage, 3 withheld by min_count.";

pub const INTERSECT: &str = "\
Examples:
  pgpsi intersect members leads.csv
  pgpsi intersect members leads.csv --key email --invert --output new.csv
  pgpsi intersect members leads.csv --or phones
  pgpsi intersect members leads.csv --watch members.watch";

pub const JOIN: &str = "\
Examples:
  pgpsi join members leads.csv --columns tier,spend --format json
  pgpsi join members leads.csv --or phones=mobile --left --output joined.xlsx";

pub const COUNT: &str = "\
Examples:
  pgpsi count members leads.csv
  pgpsi count sales exposures.csv --epsilon 0.5
  echo ann@example.org | pgpsi count members";

pub const SUM: &str = "\
Examples:
  pgpsi sum members leads.csv --columns 'spend,*'
  pgpsi sum members leads.csv --columns spend --weight clicks";

pub const REPORT: &str = "\
Examples:
  pgpsi report sales exposures.csv --count --sum spend --avg spend --by campaign --by region
  pgpsi report sales exposures.csv --by campaign --window sold_on=seen_on:0:14 --epsilon 0.5
  pgpsi report sales exposures.csv --sum spend --by sold_on:month --output months.xlsx \\
      --where 'region IN (north, south) AND sold_on BETWEEN 2026-10-01 AND 2026-12-31'

A key counts once in a group, from its earliest date. If the file and the index both have a column
that --by names, write my.NAME or their.NAME. pgpsi describe shows the index's dimensions.";

pub const SAMPLE: &str = "\
Examples:
  pgpsi sample members leads.csv -n 1";

pub const DESCRIBE: &str = "\
Examples:
  pgpsi describe members --for-keys 50000";

pub const LIST: &str = "\
Examples:
  pgpsi list -d 'host=db.example.com dbname=crm user=partner'";

pub const COMPLETIONS: &str = "\
Examples:
  source <(pgpsi completions bash)
  pgpsi completions zsh > _pgpsi";
